"""One conversation's private copy of a PostgreSQL database. All of this blocks.

The copy belongs to a role of the same name, which is made with it and has no other rights. While it
exists, the host holds a connection with that name too. So a copy with no such connection was left
by a host that was killed.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.sql import SQL, Identifier, Literal

from spec27_host.gateway.postgres import DatabaseRoute
from spec27_host.log import logger
from spec27_host.runtime.worlds import tables
from spec27_host.runtime.worlds.states import UnusableState

_CONNECT_SECONDS = 10
_ABANDONED = """
SELECT rolname FROM pg_roles WHERE rolname ~ '^spec27_copy_[0-9a-f]{16}$'
AND pg_has_role(oid, 'MEMBER')
AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = rolname)
"""
# REASSIGN OWNED would also give away the original, and every other database of the same owner.
_HAND_OVER = """
SELECT format('ALTER %%s %%s OWNER TO %%I', kind, identity, %(role)s::text) FROM (
    SELECT 0, 'pg_namespace'::regclass, oid, 'SCHEMA', nspowner FROM pg_namespace
        WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
    UNION ALL SELECT 1 + (relkind = 'S')::int, 'pg_class'::regclass, oid, 'TABLE', relowner
        FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'S')
        AND relpersistence <> 't'
    UNION ALL SELECT 3, 'pg_type'::regclass, oid, 'TYPE', typowner FROM pg_type
        WHERE oid >= 16384 AND typtype IN ('e', 'd', 'r')
    UNION ALL SELECT 4, 'pg_proc'::regclass, oid, 'ROUTINE', proowner FROM pg_proc
        WHERE oid >= 16384
) AS objects(rank, catalog, oid, kind, owner), pg_identify_object(catalog, oid, 0)
WHERE (kind = 'SCHEMA' OR pg_has_role(owner, 'USAGE')) AND NOT EXISTS (
    SELECT FROM pg_depend WHERE (classid, objid) = (catalog, oid) AND deptype IN ('e', 'i')
    AND (deptype = 'e' OR kind <> 'TABLE' OR rank = 2)
) AND (kind <> 'SCHEMA' OR pg_has_role(owner, 'USAGE') AND owner::regrole::text !~ '^pg_')
ORDER BY rank
"""
# A copy does not inherit the settings of ALTER DATABASE and ALTER ROLE, such as the search path.
_SETTINGS = """
SELECT unnest(setconfig) FROM pg_db_role_setting
WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = %s))
AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
ORDER BY setrole <> 0, setdatabase <> 0
"""
_RUNNING = """
SELECT FROM pg_stat_activity WHERE usename = current_user AND state = 'active'
AND pid <> pg_backend_pid()
"""
_ADVICE = {
    "55006": "PostgreSQL copies only a database that nobody is connected to. Close those sessions.",
    "42501": "Its user needs CREATEDB and CREATEROLE, and must own the database and its tables.",
}


class DatabaseCopy:
    """The copy of the database at `url`, once `create` has made it. Methods raise UnusableState."""

    def __init__(self, url: str, table_names: list[str] | None) -> None:
        self.name = f"spec27_copy_{os.urandom(8).hex()}"
        self.password = os.urandom(16).hex()
        self._url = urlsplit(url)
        self._address = re.sub(r"^[^:]+", "postgresql", url)  # SQLAlchemy adds a driver's name.
        self._table_names = table_names
        self._admin: psycopg.Connection[Any] | None = None
        self._reader: psycopg.Connection[Any] | None = None

    def create(self) -> tuple[str, DatabaseRoute]:
        """Make the copy. Return its URL for the agent, and how the gateway leads there."""
        with self._explained("could not be copied"):
            original = str(conninfo_to_dict(self._address)["dbname"])
            # A connection to the original would keep every other conversation from copying it.
            other = "template1" if original == "postgres" else "postgres"
            admin = self._admin = self._connect(dbname=other, application_name=self.name)
            for (abandoned,) in admin.execute(_ABANDONED).fetchall():
                with suppress(psycopg.Error):  # Another host may be dropping it.
                    _drop(admin, abandoned)
            name = Identifier(self.name)
            role = "CREATE ROLE {0} LOGIN PASSWORD {1}; GRANT {0} TO SESSION_USER"
            admin.execute(SQL(role).format(name, Literal(self.password)))
            copy = "CREATE DATABASE {0} TEMPLATE {1} OWNER {0}"
            admin.execute(SQL(copy).format(name, Identifier(original)))
            self._hand_over(original)
            login = {"dbname": self.name, "user": self.name, "password": self.password}
            # The agent can define functions that reading its rows would call, so this is no admin.
            self._reader = self._connect(**login)
        info, given = admin.info, admin.info.get_parameters()
        trusted, mode = given.get("sslrootcert"), given.get("sslmode", "")
        if mode.startswith("verify"):
            trusted = trusted or os.path.expanduser("~/.postgresql/root.crt")
        tls = admin.pgconn.ssl_in_use, trusted, mode == "verify-full"
        route = DatabaseRoute(self.name, info.host, info.port, *tls)
        place = re.compile(r"host.*|port|user|pass.*|dbname|ssl.*|channel_binding")
        query = [pair for pair in parse_qsl(self._url.query) if not place.fullmatch(pair[0])]
        netloc = f"{self.name}:{self.password}@127.0.0.1:{info.port}"
        url = self._url._replace(netloc=netloc, path=f"/{self.name}", query=urlencode(query))
        return url.geturl(), route

    def _connect(self, **changes: Any) -> psycopg.Connection[Any]:
        return psycopg.connect(
            self._address, autocommit=True, connect_timeout=_CONNECT_SECONDS, **changes
        )

    def _hand_over(self, original: str) -> None:
        """Make the copy's role the owner of all that the URL's user owns in the original."""
        with self._connect(dbname=self.name) as inside, inside.transaction():
            inside.execute("SET LOCAL synchronous_commit = off")
            changes = inside.execute(_HAND_OVER, {"role": self.name}).fetchall()
            inside.execute("; ".join(change for (change,) in changes).encode() or b"SELECT")
            for (setting,) in inside.execute(_SETTINGS, [original]).fetchall():
                key, _, value = setting.partition("=")
                with suppress(psycopg.Error), inside.transaction():  # Some need a superuser.
                    inside.execute("SELECT set_config(%s, %s, true)", [key, value])
                    change = SQL("ALTER DATABASE {} SET {} FROM CURRENT")
                    inside.execute(
                        change.format(Identifier(self.name), Identifier(*key.split(".")))
                    )

    def state(self) -> bytes | None:
        """Return the rows as JSON, or None if they are too many for a state."""
        assert self._reader is not None
        with self._explained("could not be read"):
            return tables.read(self._reader, self._table_names, self._address)

    def is_busy(self) -> bool:
        """Whether the server is running one of the agent's queries. This raises nothing."""
        assert self._reader is not None
        with suppress(psycopg.Error):  # Reading the state will say what is wrong.
            return bool(self._reader.execute(_RUNNING).fetchall())
        return False

    def drop(self) -> None:
        """Drop whatever `create` has made. If that fails, the next copy's `create` does it."""
        admin, reader, self._admin, self._reader = self._admin, self._reader, None, None
        if reader is not None:
            reader.close()
        if admin is not None:
            with admin:
                try:
                    _drop(admin, self.name)
                except psycopg.Error as error:
                    logger.warning("The database %s could not be dropped: %s", self.name, error)

    @contextmanager
    def _explained(self, what: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            advice = _ADVICE.get(error.sqlstate or "", "Check its url, and its server.")
            said = " ".join(str(error).split()).rstrip(".?")
            if self._url.password:
                said = re.sub(rf"(?<=[:=]){re.escape(self._url.password)}", "***", said)
            name = self._url.path.strip("/")
            raise UnusableState(f"The database {name} {what}: {said}. {advice}") from None


def _drop(admin: psycopg.Connection[Any], name: str) -> None:
    admin.execute(SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(Identifier(name)))
    admin.execute(SQL("DROP ROLE IF EXISTS {}").format(Identifier(name)))
