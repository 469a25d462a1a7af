"""The web pages. They all work without JavaScript: `live.js` only keeps them up to date."""

from spec27_host.server.pages import (
    chat,
    comparing,
    conversations,
    people,
    runs,
    signing_in,
    trends,
)

ROUTERS = [
    each.router for each in (signing_in, runs, conversations, people, chat, comparing, trends)
]
