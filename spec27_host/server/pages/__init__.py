"""The web pages. They all work without JavaScript: `live.js` only keeps them up to date."""

from spec27_host.server.pages import analysis, chat, conversations, people, runs, signing_in

ROUTERS = [each.router for each in (signing_in, runs, conversations, people, chat, analysis)]
