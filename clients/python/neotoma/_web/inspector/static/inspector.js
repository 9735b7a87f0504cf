// Keeps a page up to date, and sends its forms. All markup comes from the server, which has escaped it.

const RETRY_MS = 1000;
const LONGEST_RETRY_MS = 5000;
const SHORTEST_REST_MS = 300;
const SERVER_DOWN = "The Neotoma server is not answering. This page catches up once it is back.";
const WEB_DOWN = "The inspector has stopped. Run neotoma web again, and open its new link.";
const NOT_SENT = "The server is not answering, so that may not have been done. It is safe to try again.";
// How long after a tap, and after its answer, the page takes no other.
const TAP_REST_MS = 1000;
const ANSWER_REST_MS = 400;
const PREVIEW_REST_MS = 250;
const TYPED_IN = "input:not([type=range], [type=hidden]), select, textarea";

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
let previewTimer = null;
let isActing = false;
let tappedAt = -Infinity;
let shownMarkup = markupOf(document);
let shownPath = location.pathname;

/** Less the one part that differs each time. */
function markupOf(page) {
  const content = page.getElementById("main");
  return content?.innerHTML.replaceAll(content.dataset.once, "");
}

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

/** The controls, in forms that act or lead to one that does, that no longer hold what they came with. */
function edited() {
  return [...main.querySelectorAll(`:is(form[method=post], .adding) :is(${TYPED_IN})`)].filter((control) => {
    if (control.matches("[type=checkbox], [type=radio]")) return control.checked !== control.defaultChecked;
    if (!control.options) return control.value !== control.defaultValue;
    return control.selectedIndex !== Math.max(0, [...control.options].findIndex((each) => each.defaultSelected));
  });
}

/** Swaps the content. It keeps the focus and, unless it starts afresh, what was typed or opened. */
function show(page, { afresh = false } = {}) {
  const next = page.getElementById("main");
  if (!next) return;
  Object.assign(main.dataset, next.dataset);
  byId("news").hidden = true;
  document.title = page.title;
  shownPath = location.pathname;
  if (markupOf(page) === shownMarkup && !afresh) return;
  shownMarkup = markupOf(page);

  const focused = main.contains(document.activeElement) ? document.activeElement : null;
  const known = new Set([...main.querySelectorAll("li[id]")].map((row) => row.id));
  const kept = afresh ? [] : [...edited(), ...main.querySelectorAll("details[open]")];
  main.replaceChildren(...next.childNodes);
  for (const row of main.querySelectorAll("li[id]")) row.classList.toggle("fresh", !known.has(row.id));
  for (const { id, value, checked, open } of kept) {
    if (byId(id)) Object.assign(byId(id), open ? { open } : { value, checked });
  }
  if (kept.length) previewSoon();
  const twin = focused?.id
    ? byId(focused.id)
    : [...main.querySelectorAll("a")].find((each) => each.href === focused?.href);
  if (twin) focus(twin, { preventScroll: true });
}

function focus(element, options) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus(options);
}

/** A form must not change unseen under someone who is about to send it. */
function isBusy() {
  const isInForm = document.activeElement.matches(`main :is(${TYPED_IN}, form[method=post] button)`);
  return isInForm || isActing || edited().length > 0 || isPointerDown || !getSelection().isCollapsed;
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
      const isNews = markupOf(loaded.page) !== shownMarkup;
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

/** Shows what was held back, once whatever held it back is over. */
function catchUp() {
  if (!byId("news").hidden && mayChange()) refresh();
}

async function ask(url) {
  const askedAt = ++turn;
  const loaded = await load(url);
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
  let loaded = null;
  for (let shown = null; shown !== slider.value; ) {
    shown = slider.value;
    const { url } = slider.list.options[shown].dataset;
    history.replaceState(null, "", url);
    loaded = await ask(url);
    if (!loaded) break;
    shownMarkup = markupOf(loaded.page);
    for (const part of loaded.page.querySelectorAll("[data-versioned]")) {
      byId(part.id).replaceWith(part.cloneNode(true));
    }
  }
  delete slider.dataset.loading;
  // Out here the stops are far apart. The version's own page has them close together around it.
  const isFar = "far" in (slider.list?.options[slider.value].dataset ?? {});
  if (loaded && isFar && !isPointerDown) show(loaded.page, { afresh: true });
}

/** Fills in what a form would do, once its typing pauses. */
function previewSoon() {
  clearTimeout(previewTimer);
  const timer = setTimeout(async () => {
    const preview = byId("preview");
    if (!preview) return;
    const body = new URLSearchParams(new FormData(preview.closest("form")));
    const loaded = await load(preview.dataset.source, { method: "POST", body });
    if (timer !== previewTimer) return;
    preview.replaceChildren(...(loaded?.response.ok ? loaded.page.body.childNodes : []));
  }, PREVIEW_REST_MS);
  previewTimer = timer;
}

function refusal(text) {
  return Object.assign(document.createElement("p"), { className: "refusal", textContent: text });
}

/** Replaces the message, which stays until it is dismissed. */
function tell(...parts) {
  byId("message").replaceChildren(...parts, byId("dismiss"));
}

function dismiss() {
  const address = new URL(location.href);
  address.searchParams.delete("done");
  history.replaceState(null, "", address);
  tell();
}

function clearRefusal() {
  byId("refusal")?.remove();
  for (const control of main.querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-describedby");
  }
}

/** Gives the control, if the problem lies with one. */
function refuseBeside(form, problem) {
  const control = [...form.querySelectorAll(TYPED_IN)].find((each) => each.name === problem?.dataset.field);
  if (!control) return null;
  control.setAttribute("aria-invalid", "true");
  control.setAttribute("aria-describedby", "refusal");
  const note = Object.assign(refusal(problem.dataset.fault), { id: "refusal", role: "alert" });
  (control.closest(".control") ?? form).append(note);
  return control;
}

async function act(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const items = () => [...main.querySelectorAll("[data-item]")];
  const place = items().indexOf(form.closest("[data-item]"));
  const focusInPlace = () => focus(items()[Math.min(place, items().length - 1)] ?? byId("message"));
  turn += 1;
  const loaded = await load(form.getAttribute("action"), { method: "POST", body });
  turn += 1;
  clearRefusal();
  if (loaded?.response.redirected) {
    const isElsewhere = new URL(loaded.response.url).pathname !== location.pathname;
    history.replaceState(null, "", loaded.response.url);
    show(loaded.page, { afresh: true });
    tell(...loaded.page.querySelectorAll("#message > :not(#dismiss)"));
    if (isElsewhere) scrollTo(0, 0);
    return isElsewhere ? focus(byId("message")) : focusInPlace();
  }
  const problem = loaded?.page.getElementById("problem");
  const control = refuseBeside(form, problem);
  if (control) return focus(control);
  // An Undo that did not get through is still on offer.
  const retry = !loaded && byId("message").contains(form) ? [form] : [];
  if (problem?.dataset.code === "ABORTED") await visit(location.href);
  tell(refusal(loaded ? (problem?.textContent ?? "That did not work.") : NOT_SENT), ...retry);
  if (retry.length || !form.isConnected) focusInPlace();
}

async function submit(event) {
  if (!event.target.matches(":is(#main, #message) form[method=post]")) return;
  event.preventDefault();
  if (isActing) return;
  isActing = true;
  const isTap = performance.now() - tappedAt < ANSWER_REST_MS;
  document.body.classList.toggle("settling", isTap);
  try {
    await act(event.target, event.submitter);
  } finally {
    isActing = false;
    const rest = Math.max(ANSWER_REST_MS, tappedAt + TAP_REST_MS - performance.now());
    if (isTap) setTimeout(() => document.body.classList.remove("settling"), rest);
    catchUp();
  }
}

/** Results take the page's place, and Back returns to it. One search loads at a time. */
async function searchAsTyped(box) {
  if (box.dataset.loading) return;
  box.dataset.loading = "yes";
  if (location.pathname !== "/search") {
    history.pushState(null, "", "/search");
    document.querySelector(".side [aria-current]")?.removeAttribute("aria-current");
  }
  for (let shown = null; shown !== box.value; ) {
    shown = box.value;
    await visit(`/search?${new URLSearchParams({ q: shown })}`);
  }
  delete box.dataset.loading;
}

// Not if that would lose what was typed into the page.
byId("q").addEventListener("input", ({ target }) => edited().length || searchAsTyped(target));
addEventListener("popstate", () => {
  if (location.pathname !== shownPath) location.reload();
});
main.addEventListener("input", ({ target }) => {
  if (target.id === "version") slide(target);
  if (target.matches("[aria-invalid]")) clearRefusal();
  if (target.name !== "reason" && target.form?.contains(byId("preview"))) previewSoon();
  if (target.matches("[data-submits]")) visit(`?${new URLSearchParams(new FormData(target.form))}`);
});
main.addEventListener("change", ({ target }) => {
  if (target.id === "version" && "far" in target.list.options[target.value].dataset) slide(target);
});
addEventListener("submit", submit);
addEventListener("click", (event) => {
  if (event.detail && event.target.closest("form[method=post] button")) tappedAt = performance.now();
});
byId("dismiss").addEventListener("click", (event) => {
  event.preventDefault();
  dismiss();
  main.focus({ preventScroll: true });
});
for (const name of ["selectionchange", "focusout", "pointerup", "pointercancel"]) {
  document.addEventListener(name, () => setTimeout(catchUp));
}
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
  if (event.target.matches(TYPED_IN)) return;
  if (event.key === "/") {
    event.preventDefault();
    byId("q").select();
  } else if (event.key === "z" && (event.ctrlKey || event.metaKey) && !event.repeat) {
    byId("undo")?.click();
  }
});
document.addEventListener("visibilitychange", listen);
listen();

// On a narrow screen the sections are one row, which scrolls.
const section = document.querySelector(".side [aria-current]");
if (section) section.closest("nav").scrollLeft = section.offsetLeft - innerWidth / 3;
