// Keeps a page up to date without losing what is typed on it. Every page also works without this script.
"use strict";
const main = document.getElementById("main");
const { root, workspace } = document.body.dataset;

const keyOf = (node) => (node.nodeType === Node.ELEMENT_NODE && (node.id || node.dataset.key)) || "";
const isField = (node) => ["INPUT", "TEXTAREA"].includes(node.nodeName);

// Changes `old` in place to match `fresh`. Nothing that stays is moved, so the focus stays too.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (isField(old) || old.isEqualNode(fresh)) return;
  const isSetByUser = (name) => name === "open" || name === "selected";
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name) && !isSetByUser(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value && !isSetByUser(name)) old.setAttribute(name, value);

  const keys = new Set([...fresh.childNodes].map(keyOf));
  for (const child of [...old.childNodes]) if (keyOf(child) && !keys.has(keyOf(child))) child.remove();
  const keyed = new Map([...old.childNodes].map((child) => [keyOf(child), child]));
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const key = keyOf(child);
    const same = key ? keyed.get(key) : next && !keyOf(next) && next.nodeName === child.nodeName && next;
    if (!same) {
      old.insertBefore(child, next);
      continue;
    }
    while (next && next !== same && !keyOf(next)) next = removeAndGetNext(next);
    if (next === same) next = same.nextSibling;
    else if (same.contains(document.activeElement)) next = putAfter(same, next);
    else old.insertBefore(same, next);
    update(same, child);
  }
  while (next) next = removeAndGetNext(next);
}

function removeAndGetNext(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// Moves the focused node up a list. Moving that node would lose the focus, so the nodes before it are moved after it.
function putAfter(focused, first) {
  const passed = [];
  for (let node = first; node !== focused; node = node.nextSibling) passed.push(node);
  focused.after(...passed);
  return first;
}

function showStatus(text, link) {
  const status = document.getElementById("connection");
  if (status.firstChild?.nodeValue === text) return;
  status.replaceChildren(...(text ? [text] : []));
  if (link) status.append(" ", Object.assign(document.createElement("a"), link));
}

// Shows the text of a form that has closed in a notice. The text is never put into another turn's form.
function showUnsent(field) {
  const notice = Object.assign(document.createElement("p"), { className: "card notice said", role: "alert" });
  notice.textContent = `The form for ${field.dataset.about} has closed. What you wrote was not sent:\n${field.value}`;
  unsent.push(notice);
}
const unsent = [];
const sending = new WeakSet();

function apply(page) {
  const fields = [...main.querySelectorAll("textarea")];
  const fresh = page.getElementById("main");
  for (const notice of unsent) notice.remove();
  update(main, fresh);
  for (const field of fields) if (!field.isConnected && field.value !== field.defaultValue && !sending.has(field.form)) showUnsent(field);
  (main.querySelector("#end") ?? main).prepend(...unsent);
  document.title = page.title;
  focusTheChat();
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

// Drafts are saved so that they survive a sign-in. A draft's key is its field's id, which names the conversation and the turn.
for (const field of main.querySelectorAll("textarea[name=message]")) {
  // On a slow connection, someone may have begun to type before this script arrived.
  if (field.value) sessionStorage.setItem(field.id, field.value);
  else field.value = sessionStorage.getItem(field.id) ?? "";
}
document.addEventListener("input", ({ target }) => target.name === "message" && sessionStorage.setItem(target.id, target.value));
document.addEventListener("submit", ({ target }) => {
  sending.add(target);
  if (target.action.endsWith("/logout")) sessionStorage.clear();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
});
// The browser may bring back a page as it was left, with a form whose turn has passed.
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("load", focusTheChat);
refreshLater(0.3);
