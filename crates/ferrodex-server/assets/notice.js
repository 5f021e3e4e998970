// Shows the server's messages. They become text nodes, and never markup.

const notice = document.querySelector("#notice");
let noticeTimer = 0;

/**
 * Text between backticks becomes code.
 * @param {string} message
 * @returns {(string | HTMLElement)[]}
 */
export function prose(message) {
  const code = (textContent) => Object.assign(document.createElement("code"), { textContent });
  return message.split("`").map((piece, index) => (index % 2 ? code(piece) : piece));
}

/**
 * Shows a message for a while. An error or a long message stays for longer.
 * @param {string} message
 * @param {boolean} ok
 */
export function showNotice(message, ok) {
  notice.replaceChildren(...prose(message));
  notice.className = ok ? "good" : "bad";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), ok && message.length < 60 ? 5000 : 20000);
}

notice.addEventListener("click", () => notice.replaceChildren());
