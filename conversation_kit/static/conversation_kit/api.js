// The HTTP routes behind the page.

import { Refused } from "./socket.js";

export class Api {
  #csrf = {};

  constructor(base) {
    this.base = base;
  }

  /** Returns a name for the visitor, which is empty for a guest. */
  async signIn() {
    const { owner, csrfHeader, csrfToken } = await this.#request("GET", `${this.base}session/`);
    this.#csrf = { [csrfHeader]: csrfToken };
    return owner;
  }

  threads(query) {
    return this.#request("GET", `${this.base}threads/?${new URLSearchParams(query)}`);
  }

  rename(threadId, title) {
    return this.#change("PATCH", this.threadUrl(threadId), { title });
  }

  remove(threadId) {
    return this.#change("DELETE", this.threadUrl(threadId));
  }

  messages(threadId, before) {
    const query = new URLSearchParams({ before });
    return this.#request("GET", `${this.threadUrl(threadId)}messages/?${query}`);
  }

  rate(threadId, messageId, verdict) {
    const url = `${this.messageUrl(threadId, messageId)}feedback/`;
    return this.#change(verdict ? "PUT" : "DELETE", url, verdict);
  }

  discard(attachment) {
    return this.#change("DELETE", attachment.url);
  }

  // Not fetch(), which does not report an upload's progress.
  async upload(file, { onProgress, signal }) {
    await this.signIn();
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open("POST", `${this.base}attachments/`);
    request.responseType = "json";
    for (const header of Object.entries(this.#csrf)) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    signal.addEventListener("abort", () => request.abort());
    const form = new FormData();
    form.append("file", file);
    await new Promise((resolve) => {
      request.onloadend = resolve;
      request.send(form);
    });
    if (request.status !== 201) throw refusal(request.status, request.response);
    return request.response;
  }

  threadUrl(threadId) {
    return `${this.base}threads/${threadId}/`;
  }

  messageUrl(threadId, messageId) {
    const hex = (character) => `%${character.charCodeAt(0).toString(16)}`;
    const escaped = encodeURIComponent(messageId).replace(/[.!~*'()]/g, hex);
    return `${this.threadUrl(threadId)}messages/${escaped.replaceAll("%", "~")}/`;
  }

  async #change(method, url, data) {
    await this.signIn(); // A login in another tab changes the CSRF token.
    return this.#request(method, url, data);
  }

  async #request(method, url, data) {
    const headers = { ...this.#csrf, "Content-Type": "application/json" };
    const body = data ? JSON.stringify(data) : null;
    const response = await fetch(url, { method, headers, body }).catch(() => Response.error());
    const content = await response.json().catch(() => null);
    if (!response.ok) throw refusal(response.status, content);
    return content;
  }
}

function refusal(status, content) {
  if (status === 401) return new Refused("signed-out");
  if (content?.code) return new Refused(content.code, content.message);
  return new Refused(status === 413 ? "file-too-large" : "unreachable"); // A proxy's answer.
}
