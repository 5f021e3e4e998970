// The admin token, and the requests that carry it. It is in local storage, which is private to this port. A cookie would
// be sent to every server on this host.

import { showNotice } from "./notice.js";

const TOKEN_STORAGE_KEY = "ferrodex-admin-token";

/**
 * Sends a request with the admin token, if this browser has one.
 * @param {string} url
 * @param {{method?: string, body?: object, version?: string, signal?: AbortSignal}} [options] `version` is that of the
 *   config entry which the page shows. The server refuses a stale one.
 * @returns {Promise<Response>}
 */
export async function request(url, { method, body, version, signal } = {}) {
  const token = localStorage.getItem(TOKEN_STORAGE_KEY);
  const headers = {};
  if (token) headers.authorization = `Bearer ${token}`;
  if (body) headers["content-type"] = "application/json";
  if (version) headers["if-match"] = version;
  const response = await fetch(url, { method, headers, signal, body: JSON.stringify(body) });
  // The browser may have signed in while the request was on its way.
  if (response.status === 401 && url !== "/api/session" && token === localStorage.getItem(TOKEN_STORAGE_KEY)) {
    localStorage.removeItem(TOKEN_STORAGE_KEY);
    showAccess();
  }
  return response;
}

/** Shows or hides the notice about read-only access. */
export function showAccess() {
  document.body.classList.toggle("is-signed-out", !localStorage.getItem(TOKEN_STORAGE_KEY));
}

/** Exchanges the ticket in a link from `ferrodex dashboard` for the admin token. */
export async function signInByLink() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return;
  history.replaceState(null, "", location.pathname + location.search);
  await redeem(ticket);
}

/** @param {string} ticket */
export async function redeem(ticket) {
  const answer = await (await request("/api/session", { method: "POST", body: { ticket } })).json();
  if (answer.token) localStorage.setItem(TOKEN_STORAGE_KEY, answer.token);
  else if (!localStorage.getItem(TOKEN_STORAGE_KEY)) showNotice(answer.error.message, false);
  showAccess();
}
