// Which thread a chat opens on. The full page has it in its URL. A widget leaves its host's URL
// alone, and goes on where this tab was or, in a fresh tab, where the browser last was.

const THREAD_ID = /^[\w-]{1,128}$/;

export class Bookmark {
  #session;
  #key;
  #isPage;
  #given;
  #about;

  /** `given` is the thread that the template tag names, and `about` its agent and subject. */
  constructor({ session, name, isPage, given, about }) {
    this.#session = session;
    this.#key = `current:${name}`;
    this.#isPage = isPage;
    this.#given = given;
    this.#about = about;
  }

  /** The id of the thread to open, if any. */
  read() {
    const { storage } = this.#session;
    const inTab = storage?.tab.get(this.#key);
    const inUrl = new URLSearchParams(location.search).get("thread");
    const id = this.#isPage
      ? (inUrl ?? history.state?.thread ?? (this.#given || inTab))
      : this.#given || (inTab ?? storage?.shared.get(this.#key));
    return id && THREAD_ID.test(id) ? id : null;
  }

  /** Give the thread that opens next an entry of its own in the browser's history. */
  startEntry() {
    if (this.#isPage) history.pushState({}, "");
  }

  save({ id, isNew, isUnused, state }) {
    const { storage, canChat } = this.#session;
    if (!storage) return;
    const kept = isUnused ? "" : id;
    if (this.#isPage && canChat) this.#showInUrl(id, isNew, kept);
    // The full page opens any thread, but the corner that shares its place is not for all of them.
    if (this.#isPage && !isNew && !this.#isAbout(state.about)) return;
    // A chat that was never used leaves nothing behind, and so nothing to replace an account's.
    if (this.#given || !(kept || storage.tab.get(this.#key))) return;
    storage.tab.set(this.#key, kept);
    if (!document.hidden) storage.shared.set(this.#key, isNew ? null : id);
  }

  #isAbout(about) {
    const { agent, subject } = this.#about;
    return about && (!about.agent || (about.agent === agent && about.subject === subject));
  }

  // A new thread has no address yet, so only the history's entry knows of its draft.
  #showInUrl(id, isNew, thread) {
    const url = new URL(location);
    if (!isNew) url.searchParams.set("thread", id);
    else if (url.searchParams.get("thread") !== id) url.searchParams.delete("thread");
    if (url.href !== location.href || history.state?.thread !== thread) {
      history.replaceState({ thread }, "", url);
    }
  }
}
