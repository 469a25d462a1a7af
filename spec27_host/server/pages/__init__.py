"""The pages. They are whole without script; `live.js` only keeps them fresh."""

from spec27_host.server.pages import analysis, chat, conversations, people, runs, signing_in

ROUTERS = [each.router for each in (signing_in, runs, conversations, people, chat, analysis)]
