// Keeps a page live, and sends its forms. The server draws all markup; nothing here builds any from text.

const REFRESH_MS = 1500;
const TOKEN = "ferrodex-admin-token";

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");
const notice = document.querySelector("#notice");

/** The markup that each live region was last given, by its id. */
const drawn = new Map();
let latestDraw = 0;
let noticeTimer = 0;

/**
 * The token is kept in local storage, which belongs to this port alone. A cookie would go to every local server.
 * @param {string} url
 * @param {string} [method]
 * @param {object} [body]
 * @returns {Promise<Response>}
 */
async function call(url, method = "GET", body = undefined) {
  const token = localStorage.getItem(TOKEN);
  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...(body && { "content-type": "application/json" }) };
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  if (response.status === 401 && url !== "/api/session") keepToken(null);
  return response;
}

/** @param {string | null} token */
function keepToken(token) {
  if (token) localStorage.setItem(TOKEN, token);
  else localStorage.removeItem(TOKEN);
  document.body.classList.toggle("is-signed-out", !token);
}

/**
 * @param {string} message
 * @param {boolean} ok
 */
function tell(message, ok) {
  notice.textContent = message;
  notice.className = ok ? "good" : "bad";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), ok ? 5000 : 20000);
}

/** Trades the ticket of a link from `ferrodex dashboard` for the admin token. */
async function signIn() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return;
  history.replaceState(null, "", location.pathname + location.search);
  await redeem(ticket);
}

/** @param {string} ticket */
async function redeem(ticket) {
  const answer = await (await call("/api/session", "POST", { ticket })).json();
  if (answer.token) keepToken(answer.token);
  else if (!localStorage.getItem(TOKEN)) tell(answer.error.message, false);
}

/**
 * Fetches this page again, and replaces the live regions that changed.
 * @param {boolean} [whole] Replace everything, forms too.
 */
async function redraw(whole = false) {
  const draw = ++latestDraw;
  const response = await call(location.pathname + location.search);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (!fresh || (draw !== latestDraw && !whole)) return;
  const regions = [...fresh.querySelectorAll("[data-live]")];
  const focusedLink = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
  if (whole || Boolean(page.querySelector("#trouble")) !== Boolean(main.querySelector("#trouble"))) {
    regions.forEach((region) => drawn.set(region.id, region.outerHTML));
    document.title = page.title;
    main.replaceChildren(...fresh.childNodes);
  } else {
    for (const region of regions.filter((region) => drawn.get(region.id) !== region.outerHTML)) {
      const shown = document.getElementById(region.id);
      const selection = getSelection();
      // Text that is being copied stays until it is let go.
      if (!shown || (!selection.isCollapsed && selection.containsNode(shown, true))) continue;
      drawn.set(region.id, region.outerHTML);
      shown.replaceWith(region);
    }
  }
  if (focusedLink && !main.contains(document.activeElement)) {
    main.querySelector(`[href="${CSS.escape(focusedLink)}"]`)?.focus({ preventScroll: true });
  }
}

async function keepLive() {
  if (!document.hidden && main.querySelector("[data-live]")) {
    const isReached = await redraw().then(() => true, () => false);
    const words = isReached ? "Live" : "ferrodex does not answer";
    pulse.className = `state ${isReached ? "good" : "bad"}`;
    if (pulse.textContent !== words) pulse.textContent = words;
  }
  setTimeout(keepLive, REFRESH_MS);
}

/**
 * Ticked boxes and the lines of a text area make lists. An empty field is left out.
 * @param {HTMLFormElement} form
 * @returns {object}
 */
function bodyOf(form) {
  const body = JSON.parse(form.dataset.body ?? "{}");
  for (const field of form.querySelectorAll("[name]:not([data-path], :disabled)")) {
    const value = field.value.trim();
    if (field.type === "checkbox") (body[field.name] ??= []).push(...(field.checked ? [field.value] : []));
    else if (field.type === "textarea") body[field.name] = value.split(/\s*[\n,]\s*/).filter(Boolean);
    else if (value) body[field.name] = value;
  }
  return body;
}

/** @param {HTMLFormElement} form */
async function send(form) {
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const url = form.getAttribute("action") + encodeURIComponent(form.querySelector("[data-path]")?.value.trim() ?? "");
  form.ariaBusy = "true";
  try {
    const response = await call(url, form.dataset.call, bodyOf(form));
    const answer = await response.json();
    if (response.ok && !url.endsWith("/test")) {
      await redraw(true);
      main.focus({ preventScroll: true });
    }
    tell(answer.message ?? answer.error.message, answer.ok);
  } catch {
    tell("ferrodex does not answer. Is it still running?", false);
  } finally {
    form.ariaBusy = null;
  }
}

/** @param {HTMLFormElement} form */
function filter(form) {
  const given = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(given)}`);
  redraw();
}

/**
 * A preset brings its own name and protocol, and its address unless a part of that is the user's to fill in.
 * @param {HTMLSelectElement} select
 */
function choosePreset(select) {
  const { url } = select.selectedOptions[0].dataset;
  const { name, baseUrl, adapter } = select.form.elements;
  name.value = select.value;
  name.readOnly = adapter.disabled = adapter.parentElement.hidden = Boolean(url);
  baseUrl.placeholder = url ?? "https://host/v1";
  baseUrl.value = url?.includes("{") ? url : "";
  baseUrl.required = !url || url.includes("{");
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.call) send(event.target);
  else if (event.target.id === "sign-in") redeem(bodyOf(event.target).ticket).then(() => redraw());
  else filter(event.target);
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-filter] select")) filter(target.form);
  if (target.matches("[data-presets]")) choosePreset(target);
});

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-filter] input")) filter(target.form);
  if (target.matches("[data-find]")) {
    for (const choice of target.form.querySelectorAll(".choices label")) {
      choice.hidden = !choice.textContent.toLowerCase().includes(target.value.trim().toLowerCase());
    }
  }
});

document.addEventListener("click", ({ target }) => {
  if (target === notice) notice.replaceChildren();
  if (!target.matches("[aria-controls]")) return;
  const panel = document.getElementById(target.getAttribute("aria-controls"));
  panel.hidden = !panel.hidden;
  target.ariaExpanded = String(!panel.hidden);
  panel.querySelector("input")?.focus();
});

addEventListener("hashchange", signIn);

const section = `/${location.pathname.split("/")[1]}`;
document.querySelector(`.top nav [href="${CSS.escape(section)}"]`)?.setAttribute("aria-current", "page");
main.querySelectorAll("[data-live]").forEach((region) => drawn.set(region.id, region.outerHTML));
keepToken(localStorage.getItem(TOKEN));
signIn().finally(keepLive);
