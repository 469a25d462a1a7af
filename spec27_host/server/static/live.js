// While the page says that it is live, fetch it again and swap in the parts that have changed.
const seen = new Map([...document.querySelectorAll("[data-fresh]")].map((part) => [part.id, part.innerHTML]));

function swap(part) {
  const old = document.getElementById(part.id);
  if (!old || seen.get(part.id) === part.innerHTML) return;
  // What someone has typed, or is on with the keyboard, is not taken from under them.
  if (old.querySelector("textarea")?.value) return;
  const focused = [...old.querySelectorAll("a, summary")].indexOf(document.activeElement);
  const opened = [...old.querySelectorAll("details")].map((details) => details.open);
  seen.set(part.id, part.innerHTML);
  old.replaceChildren(...part.childNodes);
  old.querySelectorAll("details").forEach((details, index) => (details.open = opened[index] ?? false));
  old.querySelectorAll("a, summary")[focused]?.focus();
}

async function refresh() {
  let page = document;
  try {
    const response = document.hidden ? null : await fetch(location.href);
    if (response?.ok) {
      page = new DOMParser().parseFromString(await response.text(), "text/html");
      page.querySelectorAll("[data-fresh]").forEach(swap);
    }
  } catch {
    // The server may be restarting.
  }
  if (page.querySelector("[data-live]")) setTimeout(refresh, 1000);
}

if (document.querySelector("[data-live]")) setTimeout(refresh, 300);
