// The HTTP routes behind the page.

import { Refused } from "./socket.js";

export class Api {
  #session;
  #query;

  /** `query` makes a query string that also names the chat's agent and subject. */
  constructor(base, session, query) {
    this.base = base;
    this.#session = session;
    this.#query = query;
  }

  options(values) {
    return this.#request("GET", `${this.base}options/?${this.#query(values)}`);
  }

  threads(values) {
    return this.#request("GET", `${this.base}threads/?${this.#query(values)}`);
  }

  rename(threadId, title) {
    return this.#change("PATCH", this.threadUrl(threadId), { title });
  }

  async remove(threadId) {
    await this.#change("DELETE", this.threadUrl(threadId)).catch((error) => {
      if (error.code !== "not_found") throw error;
    });
  }

  messages(threadId, before) {
    const query = new URLSearchParams({ before });
    return this.#request("GET", `${this.threadUrl(threadId)}messages/?${query}`);
  }

  async versionCounts(threadId) {
    return (await this.#request("GET", `${this.threadUrl(threadId)}versions/`)).counts;
  }

  version(threadId, questionId, number, before) {
    const query = new URLSearchParams(before ? { before } : {});
    const url = `${this.messageUrl(threadId, questionId)}versions/${number}/?${query}`;
    return this.#request("GET", url);
  }

  async waitingPrompt(threadId, runId) {
    const url = `${this.threadUrl(threadId)}waiting/${inPath(runId)}/`;
    return (await this.#request("GET", url)).prompt;
  }

  approval(threadId, id) {
    return this.#request("GET", `${this.threadUrl(threadId)}approvals/${id}/`);
  }

  readForm(threadId, id, data) {
    return this.#change("POST", `${this.threadUrl(threadId)}approvals/${id}/`, { data });
  }

  rate(threadId, messageId, verdict) {
    const url = `${this.messageUrl(threadId, messageId)}feedback/`;
    return this.#change(verdict ? "PUT" : "DELETE", url, verdict);
  }

  async notes(ids) {
    return (await this.#request("GET", `${this.base}attachments/?${this.#query({ ids })}`)).notes;
  }

  discard(attachment) {
    return this.#change("DELETE", attachment.url);
  }

  // Not fetch(), which does not report an upload's progress.
  async upload(file, { onProgress, signal }) {
    const headers = { ...(await this.#csrfHeaders()), "Content-Type": "application/octet-stream" };
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open("POST", `${this.base}attachments/?${this.#query({ name: file.name })}`);
    request.responseType = "json";
    for (const header of Object.entries(headers)) request.setRequestHeader(...header);
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    signal.addEventListener("abort", () => request.abort());
    await new Promise((resolve) => {
      request.onloadend = resolve;
      request.send(file); // Not a form, which Daphne parses on its event loop.
    });
    if (request.status !== 201) throw refusal(request.status, request.response);
    return request.response;
  }

  threadUrl(threadId) {
    return `${this.base}threads/${threadId}/`;
  }

  messageUrl(threadId, messageId) {
    return `${this.threadUrl(threadId)}messages/${inPath(messageId)}/`;
  }

  async #change(method, url, data) {
    const headers = { ...(await this.#csrfHeaders()), "Content-Type": "application/json" };
    return this.#request(method, url, { headers, body: data ? JSON.stringify(data) : null });
  }

  // Asked for each time, since a sign-in elsewhere changes the token.
  async #csrfHeaders() {
    await this.#session.check();
    if (!this.#session.canChat) throw new Refused("signed-out");
    return this.#session.csrfHeaders;
  }

  async #request(method, url, options) {
    const response = await fetch(url, { method, ...options }).catch(() => Response.error());
    const content = await response.json().catch(() => null);
    if (response.status === 401) await this.#session.check();
    if (!response.ok) throw refusal(response.status, content);
    return content;
  }
}

function inPath(id) {
  const hex = (character) => `%${character.charCodeAt(0).toString(16)}`;
  return encodeURIComponent(id)
    .replace(/[.!~*'()]/g, hex)
    .replaceAll("%", "~");
}

function refusal(status, content) {
  if (status === 401) return new Refused("signed-out");
  if (content?.code) return new Refused(content.code, content.message);
  return new Refused(status === 413 ? "file-too-large" : "unreachable"); // A proxy's answer.
}
