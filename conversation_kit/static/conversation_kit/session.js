// Who is at the browser. A sign-in or sign-out anywhere changes that, so it is asked again
// whenever one may have happened. All the chats on a page share one session.

import { Refused } from "./socket.js";
import { PersonalStorage } from "./storage.js";

const ANSWER_MS = 15_000;
const RETRY_MS = 3000;
const THREADS = "threads";

/**
 * Dispatches "enter" when somebody is known, and "leave" when what is on screen must go. A guest
 * who signs in enters again without leaving. "sign-out" comes first if the person has gone, and
 * not only the page. "threads" says that another tab or chat has changed the list of threads.
 * "status" has the HTTP status of each check, or 0 if there was no answer.
 */
export class Session extends EventTarget {
  static #byUrl = new Map();

  /** One of unknown, signed-out, guest and user. */
  state = "unknown";
  /** Null while the state is unknown. */
  storage = null;
  csrfHeaders = {};
  /** Whether this guest was signed in until the page last asked. */
  hasLapsed = false;
  #url;
  #otherTabs = null;
  #request = null;
  #abort = new AbortController();
  #retry;

  static at(url) {
    if (!Session.#byUrl.has(url)) Session.#byUrl.set(url, new Session(url));
    return Session.#byUrl.get(url);
  }

  constructor(url) {
    super();
    this.#url = url;
  }

  get canChat() {
    return this.state === "guest" || this.state === "user";
  }

  /** Find out who is here, and keep up from now on. */
  follow() {
    if (this.#otherTabs) return;
    const { signal } = this.#abort;
    const refresh = () => this.#refresh();
    this.#otherTabs = new BroadcastChannel(this.#url);
    this.#otherTabs.onmessage = ({ data }) => {
      if (data === THREADS) this.dispatchEvent(new Event(THREADS));
      else if (data !== this.storage?.name) refresh();
    };
    addEventListener("focus", refresh, { signal });
    addEventListener("online", refresh, { signal });
    document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
    addEventListener("pagehide", () => this.#suspend(), { signal });
    refresh();
  }

  /** Have every list of threads in this browser load again, but that of `source`. */
  announceThreads(source) {
    this.#otherTabs?.postMessage(THREADS);
    this.dispatchEvent(new CustomEvent(THREADS, { detail: source }));
  }

  /** Resolves once it is known who is here. */
  async entered() {
    if (this.storage) return;
    await new Promise((resolve) => this.addEventListener("enter", resolve, { once: true }));
  }

  /** Ask the server now. Rejects if it cannot be reached. */
  check() {
    this.#request ??= this.#ask().finally(() => {
      this.#request = null;
    });
    return this.#request;
  }

  #refresh() {
    clearTimeout(this.#retry);
    this.check().catch(() => {
      clearTimeout(this.#retry);
      this.#retry = setTimeout(() => this.#otherTabs && this.#refresh(), RETRY_MS);
    });
  }

  // The Back button may bring this page out of the browser's cache for somebody else.
  #suspend() {
    this.#abort.abort();
    this.#abort = new AbortController();
    this.#otherTabs.close();
    this.#otherTabs = this.#request = null;
    this.#leave();
    addEventListener("pageshow", () => this.follow(), { once: true });
  }

  async #ask() {
    const signal = AbortSignal.any([this.#abort.signal, AbortSignal.timeout(ANSWER_MS)]);
    const response = await fetch(this.#url, { signal }).catch(() => Response.error());
    this.dispatchEvent(new CustomEvent("status", { detail: response.status }));
    const content = await response.json().catch(() => null);
    if (signal.aborted || !(content?.owner || content?.visitor)) throw new Refused("unreachable");
    const { owner, visitor, csrfHeader, csrfToken } = content;
    this.csrfHeaders = response.ok ? { [csrfHeader]: csrfToken } : {};
    const state = response.ok ? (owner ? "user" : "guest") : "signed-out";
    if (state !== this.state || (owner || visitor) !== this.storage.name) {
      this.#enter(state, owner, visitor);
    }
  }

  // `visitor` names a session from before its sign-in until its sign-out.
  #enter(state, owner, visitor) {
    this.hasLapsed = this.state === "user" && state === "guest";
    if (this.storage && this.storage.name !== visitor) {
      this.dispatchEvent(new Event("sign-out"));
      this.#leave();
    }
    this.state = state;
    this.storage = new PersonalStorage(owner || visitor);
    if (owner && visitor) this.storage.adopt(new PersonalStorage(visitor));
    // A session may have merely expired, so drafts wait, unseen, for whoever signs in next.
    if (state === "user") this.storage.removeOthers();
    this.#otherTabs?.postMessage(this.storage.name);
    this.dispatchEvent(new Event("enter"));
  }

  #leave() {
    this.state = "unknown";
    this.storage = null;
    this.dispatchEvent(new Event("leave"));
  }
}
