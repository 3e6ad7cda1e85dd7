// The tools that the page offers the assistant. Each call runs once, in the tab that asked.

import { tab } from "./tab.js";

// So that it fits in a request, however it is escaped.
const MAX_RESULT_CHARS = 50_000;
const TIMEOUT_SECONDS = 30;
const LEFT = "The page was left while the tool ran. It may or may not have taken effect.";

/** The result of each call that has begun on this page, by key. A chat may be replaced meanwhile. */
const results = new Map();

export class PageTools {
  #host;
  /** The keys of the calls that have been taken on for each thread. */
  #taken = new WeakMap();

  constructor({ view, threads }, options) {
    this.#host = view.root.host;
    threads.addEventListener("change", () => {
      if (this.#host.tools) options.accepts("tools"); // It warns if not.
      for (const thread of threads.all) this.#answer(thread);
    });
  }

  /** The tools as the model is told of them. */
  get offered() {
    return Object.entries(this.#host.tools ?? {}).map(([name, tool]) => ({
      name,
      description: tool.description ?? "",
      parameters: tool.parameters,
      metadata: { timeout: tool.timeout ?? TIMEOUT_SECONDS },
    }));
  }

  async #answer(thread) {
    const { isKnown, isLive, calls } = thread.state;
    if (!isKnown || isLive || thread.requests.some(({ frame }) => frame.results)) return;
    const taken = this.#taken.get(thread) ?? [];
    const own = calls.filter(({ runId, key }) => tab.get(`asked ${runId}`) && !taken.includes(key));
    if (!own.length) return;
    this.#taken.set(thread, [...taken, ...own.map(({ key }) => key)]);
    const answers = [];
    for (const call of own) {
      if (!results.has(call.key)) results.set(call.key, this.#run(call));
      answers.push({ toolCallId: call.toolCallId, ...(await results.get(call.key)) });
    }
    thread.answer(answers);
  }

  async #run({ key, name, arguments: text }) {
    if (tab.get(`ran ${key}`)) return { error: LEFT };
    tab.set(`ran ${key}`, true);
    try {
      const tools = this.#host.tools ?? {};
      if (!Object.hasOwn(tools, name))
        return { error: "The page that is open now lacks this tool." };
      const value = (await tools[name].run(JSON.parse(text))) ?? "Done.";
      const content = typeof value === "string" ? value : JSON.stringify(value);
      if (content.length <= MAX_RESULT_CHARS) return { content };
      return { error: `The tool ran, but its result is over ${MAX_RESULT_CHARS} characters.` };
    } catch (error) {
      console.error(error);
      return { error: String(error).slice(0, MAX_RESULT_CHARS) || "Error" };
    }
  }
}
