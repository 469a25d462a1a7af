// Keeps a page up to date without losing what is typed on it. Every page also works without this script.
"use strict";
const main = document.getElementById("main");
const { root, workspace } = document.body.dataset;
const inUse = new WeakSet(); // The forms that a person has changed or sent.
const sent = new WeakSet();
const notices = [];

// An update leaves a form's fields alone, hidden ones too, once a person has begun to use it.
const callbacks = {
  beforeNodeMorphed: (old) =>
    !(old.matches?.("input, textarea, select") && (inUse.has(old.form) || old.form?.contains(document.activeElement))),
  beforeAttributeUpdated: (name) => name !== "open",
};

// Idiomorph follows an element by its id. A `data-key` is an id that is unique only within its parent.
function withIds(within) {
  for (const each of within.querySelectorAll("[data-key]:not([id])"))
    each.id = `${each.parentElement.closest("[id]").id}/${encodeURIComponent(each.dataset.key)}`;
  return within;
}

function apply(page) {
  const fields = [...main.querySelectorAll("textarea")];
  for (const notice of notices) notice.remove();
  Idiomorph.morph(withIds(main), withIds(page.getElementById("main")), { callbacks });
  for (const field of fields) if (!field.isConnected && !sent.has(field.form)) sayThatItClosed(field);
  (main.querySelector("#end") ?? main).prepend(...notices);
  document.title = page.title;
  focusTheChat();
}

// Says why a form has closed, and shows its text. That text is never put into another turn's form.
async function sayThatItClosed(field) {
  const unsent = field.value === field.defaultValue ? "" : ` What you wrote was not sent:\n${field.value}`;
  if (!unsent && !field.dataset.why) return;
  const notice = newNotice();
  const say = (why) => (notice.textContent = `The form for ${field.dataset.about} has closed.${why}${unsent}`);
  say("");
  const response = field.dataset.why && (await fetch(field.dataset.why).catch(() => null));
  if (response?.ok) say(` ${await response.text()}`);
}

function newNotice() {
  notices.push(Object.assign(document.createElement("p"), { className: "card notice said", role: "alert" }));
  return notices.at(-1);
}

function showStatus(text, link) {
  const status = document.getElementById("connection");
  if (status.firstChild?.nodeValue === text) return;
  status.replaceChildren(...(text ? [text] : []));
  if (link) status.append(" ", Object.assign(document.createElement("a"), link));
}

function focusTheChat() {
  if (document.activeElement === document.body) main.querySelector("[data-takes-focus] textarea")?.focus();
}

async function refresh() {
  const here = location.pathname.slice(root.length) + location.search;
  const signIn = { href: `${root}/login?next=${encodeURIComponent(here)}`, textContent: "Sign in again" };
  try {
    const response = document.hidden ? null : await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    const page = response && new DOMParser().parseFromString(await response.text(), "text/html");
    const shown = page?.body.dataset.workspace;
    if (!response) {
      // The tab is hidden, so nothing was fetched.
    } else if (response.status === 401) {
      showStatus("You are signed out, so this page is out of date.", signIn);
    } else if (shown && shown !== workspace) {
      showStatus(`Another tab has signed in to ${shown}. This page belongs to ${workspace}, and is out of date.`, signIn);
    } else if (!response.ok || shown === undefined) {
      showStatus(`This page is out of date. ${page.querySelector("[role=alert]")?.textContent ?? `The server answered ${response.status}.`}`);
    } else {
      showStatus("");
      if (response.redirected && response.url.includes("/conversations/")) history.replaceState(null, "", response.url);
      apply(page);
    }
  } catch {
    showStatus("The server cannot be reached, so this page is out of date. Trying again.");
  }
  refreshLater();
}

function refreshLater(seconds = Number(main.dataset.refresh)) {
  if (main.dataset.refresh) setTimeout(refresh, seconds * 1000);
}

// A draft survives a sign-in, a reload and a save that fails. Its key is its text field's id.
function saveDraft(form) {
  const field = form.querySelector("textarea");
  if (field) sessionStorage.setItem(field.id, JSON.stringify({ text: field.value, score: form.elements.score?.value }));
}

function restoreDrafts() {
  // The server answers a form that it has accepted with a redirect, and any other with a page.
  if (performance.getEntriesByType("navigation")[0]?.redirectCount) sessionStorage.removeItem(sessionStorage.getItem("sent"));
  sessionStorage.removeItem("sent");
  const left = JSON.parse(sessionStorage.getItem(sessionStorage.getItem("left")))?.text;
  if (left && !document.getElementById(sessionStorage.getItem("left")))
    main.prepend(Object.assign(newNotice(), { textContent: `What you wrote was not sent:\n${left}` }));
  sessionStorage.removeItem("left");
  const fields = [...main.querySelectorAll("textarea")];
  for (const field of fields) {
    const { form } = field;
    const draft = JSON.parse(sessionStorage.getItem(field.id));
    // A review may have been saved although its answer never came.
    const isSaved = draft?.text && fields.some((other) => other !== field && other.defaultValue === draft.text);
    // On a slow connection, someone may have begun to type before this script arrived.
    if (field.value !== field.defaultValue) saveDraft(form);
    else if (!draft || isSaved) continue;
    else {
      field.value = draft.text;
      if (draft.score) form.elements.score.value = draft.score;
      form.closest("details")?.toggleAttribute("open", true);
    }
    inUse.add(form);
  }
}

restoreDrafts();
document.addEventListener("input", ({ target: { form } }) => form && (inUse.add(form), saveDraft(form)));
document.addEventListener("submit", ({ target: form }) => {
  inUse.add(form);
  sent.add(form);
  sessionStorage.setItem("sent", form.querySelector("textarea")?.id ?? "");
  // Ending a chat takes away the form of its next message.
  if (form.action.endsWith("/end")) sessionStorage.setItem("left", main.querySelector("textarea")?.id ?? "");
  if (form.action.endsWith("/logout")) sessionStorage.clear();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});
// The browser may bring back a page as it was left, with a form whose turn has passed.
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("load", focusTheChat);
refreshLater(0.3);
