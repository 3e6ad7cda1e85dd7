// Drives the real @ag-ui/client, which throws at any event that breaks the protocol.
// Each line of input is a run to make, and each line of output is what the client made of it.

import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { AbstractAgent, HttpAgent } from "@ag-ui/client";
import { Observable } from "rxjs";
import WebSocket from "ws";

const [transport, site, Cookie] = process.argv.slice(2);

class SocketAgent extends AbstractAgent {
  run(input) {
    return new Observable((observer) => {
      const socket = new WebSocket(`${site}/ws/chat/${input.threadId}/`, { headers: { Cookie } });
      socket.on("message", (data) => {
        const frame = JSON.parse(data);
        if (frame.type === "thread" && input.messages.length) socket.send(JSON.stringify(input));
        if (frame.type === "refused") observer.error(new Error(frame.message));
        if (frame.type === frame.type.toUpperCase()) observer.next(frame);
        if (["RUN_FINISHED", "RUN_ERROR"].includes(frame.type)) observer.complete();
      });
      return () => socket.close();
    });
  }
}

const agent =
  transport === "http"
    ? new HttpAgent({ url: `${site}/chat/ag-ui/`, threadId: "t", headers: { Cookie } })
    : new SocketAgent({ threadId: "t" });

const report = (value) => console.log(JSON.stringify(value));

for await (const line of createInterface({ input: process.stdin })) {
  const { prompt, message, state, ...parameters } = JSON.parse(line);
  if (prompt) agent.addMessage({ id: randomUUID(), role: "user", content: prompt });
  if (message) agent.addMessage(message);
  if (state) agent.setState(state);
  await agent.runAgent(parameters, { onEvent: ({ event }) => report(event) });
  report({ type: "done", messages: agent.messages, state: agent.state });
}
