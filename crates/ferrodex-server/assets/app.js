// Keeps a dashboard page up to date, and submits its forms. The server renders all markup, and this script never builds
// markup from text. An element with `data-live` is a live region: it is replaced whenever the server's version changes.

const REFRESH_MS = 1500;
const TOKEN_STORAGE_KEY = "ferrodex-admin-token";

const main = document.querySelector("main");
const pulse = document.querySelector("#pulse");
const notice = document.querySelector("#notice");

/** The markup that the server last sent for each live region, by id. */
const lastMarkup = new Map();
/** Counts refreshes, so that a slow response cannot overwrite a later one. */
let latestRefresh = 0;
let noticeTimer = 0;

/**
 * Sends a request with the admin token, if this browser has one. The token is in local storage, which is private to this
 * port. A cookie would be sent to every server on this host.
 * @param {string} url
 * @param {string} [method]
 * @param {object} [body]
 * @param {string} [version] The version of the config entry that the page shows. The server refuses a stale one.
 * @returns {Promise<Response>}
 */
async function request(url, method = "GET", body = undefined, version = undefined) {
  const token = localStorage.getItem(TOKEN_STORAGE_KEY);
  const headers = { ...(token && { authorization: `Bearer ${token}` }), ...(body && { "content-type": "application/json" }) };
  if (version) headers["if-match"] = version;
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  if (response.status === 401 && url !== "/api/session") setToken(null);
  return response;
}

/**
 * Stores the admin token, or with `null` signs this browser out.
 * @param {string | null} token
 */
function setToken(token) {
  if (token) localStorage.setItem(TOKEN_STORAGE_KEY, token);
  else localStorage.removeItem(TOKEN_STORAGE_KEY);
  document.body.classList.toggle("is-signed-out", !token);
}

/**
 * Shows a message for a while. An error stays for longer.
 * @param {string} message
 * @param {boolean} ok
 */
function showNotice(message, ok) {
  notice.textContent = message;
  notice.className = ok ? "good" : "bad";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), ok ? 5000 : 20000);
}

/** Exchanges the ticket in a link from `ferrodex dashboard` for the admin token. */
async function signIn() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return;
  history.replaceState(null, "", location.pathname + location.search);
  await redeem(ticket);
}

/** @param {string} ticket */
async function redeem(ticket) {
  const answer = await (await request("/api/session", "POST", { ticket })).json();
  if (answer.token) setToken(answer.token);
  else if (!localStorage.getItem(TOKEN_STORAGE_KEY)) showNotice(answer.error.message, false);
}

/**
 * Fetches this page again, and replaces the live regions that changed.
 * @param {boolean} [replaceAll] Whether to replace the whole page, including its forms.
 */
async function refresh(replaceAll = false) {
  const thisRefresh = ++latestRefresh;
  const response = await request(location.pathname + location.search);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.querySelector("main");
  if (!fresh || (thisRefresh !== latestRefresh && !replaceAll)) return;
  const regions = [...fresh.querySelectorAll("[data-live]")];
  const focusedLink = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const errorPageChanged = Boolean(page.querySelector("#error-page")) !== Boolean(main.querySelector("#error-page"));
  if (replaceAll || errorPageChanged) {
    regions.forEach((region) => lastMarkup.set(region.id, region.outerHTML));
    document.title = page.title;
    main.replaceChildren(...fresh.childNodes);
  } else {
    for (const region of regions.filter((region) => lastMarkup.get(region.id) !== region.outerHTML)) {
      const shown = document.getElementById(region.id);
      const selection = getSelection();
      // Replacing a region would clear a selection in it, so it waits while the user is copying text.
      if (!shown || (!selection.isCollapsed && selection.containsNode(shown, true))) continue;
      lastMarkup.set(region.id, region.outerHTML);
      shown.replaceWith(region);
    }
  }
  if (focusedLink && !main.contains(document.activeElement)) {
    main.querySelector(`[href="${CSS.escape(focusedLink)}"]`)?.focus({ preventScroll: true });
  }
}

/** Refreshes the page while it is visible, and shows in the header whether the server answers. */
async function refreshPeriodically() {
  if (!document.hidden && main.querySelector("[data-live]")) {
    const isReachable = await refresh().then(() => true, () => false);
    const label = isReachable ? "Live" : "ferrodex does not answer";
    pulse.className = `state ${isReachable ? "good" : "bad"}`;
    if (pulse.textContent !== label) pulse.textContent = label;
  }
  setTimeout(refreshPeriodically, REFRESH_MS);
}

/**
 * Builds the JSON body of a form. Checkboxes and the lines of a text area become arrays. Empty fields are left out.
 * @param {HTMLFormElement} form
 * @returns {object}
 */
function bodyOf(form) {
  const body = JSON.parse(form.dataset.body ?? "{}");
  for (const field of form.querySelectorAll("[name]:not([data-path], :disabled)")) {
    const value = field.value.trim();
    if (field.type === "checkbox") {
      body[field.name] ??= [];
      if (field.checked) body[field.name].push(field.value);
    } else if (field.type === "textarea") {
      body[field.name] = value.split(/\s*[\n,]\s*/).filter(Boolean);
    } else if (value || field.required) {
      // A required field that holds only spaces is sent, so that the server refuses it.
      body[field.name] = value || field.value;
    }
  }
  return body;
}

/**
 * Submits a form to the API. `data-call` gives the method, and a field with `data-path` is appended to the URL.
 * @param {HTMLFormElement} form
 */
async function submitForm(form) {
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const url = form.getAttribute("action") + encodeURIComponent(form.querySelector("[data-path]")?.value.trim() ?? "");
  form.ariaBusy = "true";
  try {
    const response = await request(url, form.dataset.call, bodyOf(form), form.closest("[data-version]")?.dataset.version);
    const answer = await response.json();
    if (response.ok && !("changesNothing" in form.dataset)) {
      await refresh(true);
      main.focus({ preventScroll: true });
    }
    showNotice(answer.message ?? answer.error.message, answer.ok);
  } catch {
    showNotice("ferrodex does not answer. Is it still running?", false);
  } finally {
    form.ariaBusy = null;
  }
}

/**
 * Puts the filters of a form into the URL, and refreshes the page.
 * @param {HTMLFormElement} form
 */
function applyFilters(form) {
  const given = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `${location.pathname}?${new URLSearchParams(given)}`);
  refresh();
}

/**
 * Adapts the form to a preset. A preset fixes the name and the protocol. It also supplies the URL, unless that has a
 * placeholder such as `{region}` for the user to fill in.
 * @param {HTMLSelectElement} select
 */
function choosePreset(select) {
  const { url } = select.selectedOptions[0].dataset;
  const { name, baseUrl, adapter } = select.form.elements;
  name.value = select.value;
  const isPreset = Boolean(url);
  name.readOnly = isPreset;
  adapter.disabled = isPreset;
  adapter.parentElement.hidden = isPreset;
  baseUrl.placeholder = url ?? "https://host/v1";
  baseUrl.value = url?.includes("{") ? url : "";
  baseUrl.required = !url || url.includes("{");
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.call) submitForm(event.target);
  else if (event.target.id === "sign-in") redeem(bodyOf(event.target).ticket).then(() => refresh());
  else applyFilters(event.target);
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-filter] select")) applyFilters(target.form);
  if (target.matches("[data-presets]")) choosePreset(target);
});

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-filter] input")) applyFilters(target.form);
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
main.querySelectorAll("[data-live]").forEach((region) => lastMarkup.set(region.id, region.outerHTML));
setToken(localStorage.getItem(TOKEN_STORAGE_KEY));
signIn().finally(refreshPeriodically);
