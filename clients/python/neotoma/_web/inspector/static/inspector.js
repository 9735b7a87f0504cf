// Keeps a page up to date. All markup comes from the server, which has escaped it.

const RETRY_MS = 1000;
const LONGEST_RETRY_MS = 5000;
const SHORTEST_REST_MS = 300;
const SERVER_DOWN = "The Neotoma server is not answering. This page catches up once it is back.";
const WEB_DOWN = "The inspector has stopped. Run neotoma web again, and open its new link.";

const byId = (id) => document.getElementById(id);
const main = byId("main");

let stream = null;
let retry = null;
let failures = 0;
let isPaused = false;
let isPointerDown = false;
let isRefreshing = false;
let isStale = false;
// Goes up with each thing that the person asks for, so that an older answer never overtakes it.
let turn = 0;
let shownMarkup = main.innerHTML;

function say(text) {
  if (byId("notice").textContent !== text) byId("notice").textContent = text;
}

function showState() {
  const state = failures > 1 ? "Offline" : isPaused ? "Paused" : "Live";
  byId("live").dataset.state = byId("live").textContent = state;
  byId("live").hidden = false;
}

/** Gives null, and says why, if there is no page to show. */
async function load(url, options) {
  let response;
  let html;
  try {
    response = await fetch(url, options);
    html = await response.text();
  } catch {
    say(WEB_DOWN);
    return null;
  }
  const isDown = response.status === 503 || response.status === 504;
  const wasDown = ["503", "504"].includes(main.dataset.status);
  if (response.status === 401 || (wasDown && !isDown)) {
    location.reload();
    return null;
  }
  say(isDown && !wasDown ? SERVER_DOWN : "");
  if (isDown) return null;
  return { response, page: new DOMParser().parseFromString(html, "text/html") };
}

/** Swaps the content, and keeps the focus. */
function show(page) {
  const next = page.getElementById("main");
  if (!next) return;
  Object.assign(main.dataset, next.dataset);
  byId("news").hidden = true;
  document.title = page.title;
  if (next.innerHTML === shownMarkup) return;
  shownMarkup = next.innerHTML;

  const focused = main.contains(document.activeElement) ? document.activeElement : null;
  const known = new Set([...main.querySelectorAll("li[id]")].map((row) => row.id));
  main.replaceChildren(...next.childNodes);
  for (const row of main.querySelectorAll("li[id]")) row.classList.toggle("fresh", !known.has(row.id));
  const twin = [...main.querySelectorAll("a, input, select")].find((each) =>
    focused?.id ? each.id === focused.id : each.href && each.href === focused?.href,
  );
  twin?.focus({ preventScroll: true });
}

function isBusy() {
  const isTyping = document.activeElement.matches("main input:not([type=range]), main select");
  return isTyping || isPointerDown || !getSelection().isCollapsed;
}

function mayChange() {
  return !isPaused && main.dataset.refresh !== "ask" && !isBusy();
}

/** Under a stream of writes, it rests for longer than each load takes. */
async function refresh() {
  isStale = true;
  if (isRefreshing) return;
  isRefreshing = true;
  while (isStale) {
    isStale = false;
    const [began, askedAt] = [performance.now(), turn];
    const loaded = await load(location.href);
    if (loaded && askedAt === turn) {
      const isNews = loaded.page.getElementById("main")?.innerHTML !== shownMarkup;
      if (isNews && !mayChange()) byId("news").hidden = false;
      else show(loaded.page);
    }
    const rest = Math.max(SHORTEST_REST_MS, 3 * (performance.now() - began));
    await new Promise((resolve) => setTimeout(resolve, Math.min(rest, LONGEST_RETRY_MS)));
  }
  isRefreshing = false;
}

/** A browser allows a host six connections, so a hidden tab gives its stream up. */
function listen() {
  stream?.close();
  clearTimeout(retry);
  if (document.hidden) return;
  stream = new EventSource("/live");
  stream.onmessage = ({ data }) => {
    const hasMoved = Number(data) > Number(main.dataset.position);
    if (failures || (byId("news").hidden && (hasMoved || main.dataset.refresh === "always"))) {
      refresh();
    }
    failures = 0;
    showState();
  };
  stream.onerror = () => {
    stream.close();
    failures += 1;
    showState();
    refresh();
    retry = setTimeout(listen, Math.min(failures * RETRY_MS, LONGEST_RETRY_MS));
  };
}

async function ask(url, options) {
  const askedAt = ++turn;
  const loaded = await load(url, options);
  return askedAt === turn ? loaded : null;
}

async function visit(url) {
  history.replaceState(null, "", url);
  const loaded = await ask(url);
  if (loaded) show(loaded.page);
}

/** The slider itself stays, since it may still be held. One version loads at a time. */
async function slide(slider) {
  if (slider.dataset.loading) return;
  slider.dataset.loading = "yes";
  for (let shown = null; shown !== slider.value; ) {
    shown = slider.value;
    const { url } = slider.list.options[shown].dataset;
    history.replaceState(null, "", url);
    const loaded = await ask(url);
    if (!loaded) break;
    shownMarkup = loaded.page.getElementById("main").innerHTML;
    for (const part of loaded.page.querySelectorAll("[data-versioned]")) {
      byId(part.id).replaceWith(part);
    }
  }
  delete slider.dataset.loading;
}

async function post(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  main.inert = true; // A double click must not choose twice.
  const loaded = await ask(form.action, { method: "POST", body });
  main.inert = false;
  if (!loaded) return;
  if (loaded.response.ok) {
    history.replaceState(null, "", loaded.response.url);
    show(loaded.page);
    byId("outcome")?.focus({ preventScroll: true });
  } else {
    await visit(location.href);
    say(loaded.page.getElementById("problem")?.textContent ?? "That did not work.");
  }
}

main.addEventListener("input", ({ target }) => {
  if (target.id === "version") slide(target);
  if (target.matches("[data-submits]")) visit(`?${new URLSearchParams(new FormData(target.form))}`);
});
main.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-in-place]")) return;
  event.preventDefault();
  post(event.target, event.submitter);
});
// The second click of a double click would land on whatever took the button's place.
main.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("[data-in-place] button")) event.preventDefault();
});
byId("news").addEventListener("click", () => visit(location.href));
byId("live").addEventListener("click", () => {
  isPaused = !isPaused;
  showState();
  if (!isPaused) refresh();
});
for (const name of ["pointerdown", "pointerup", "pointercancel"]) {
  addEventListener(name, () => {
    isPointerDown = name === "pointerdown";
  });
}
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input:not([type=range]), select")) return;
  event.preventDefault();
  byId("q").select();
});
document.addEventListener("visibilitychange", listen);
listen();
