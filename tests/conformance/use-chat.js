// Drives the class behind `useChat`, which throws at any chunk that breaks the protocol.
// Each line of input is a method to call, and each line of output is the chat after it.

import { createInterface } from "node:readline";
import { Chat } from "@ai-sdk/react";
import {
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithToolCalls,
  validateUIMessages,
} from "ai";

const [site, Cookie] = process.argv.slice(2);
const api = `${site}/chat/ai-sdk/`;
const tools = [{ name: "locate", description: "Where the user is.", parameters: {} }];
let chat, passing;

async function stored() {
  const { messages } = await (await fetch(`${api}t/messages`, { headers: { Cookie } })).json();
  return messages.length ? validateUIMessages({ messages }) : [];
}

async function reload() {
  await chat?.stop();
  passing = [];
  chat = new Chat({
    id: "t",
    messages: await stored(),
    transport: new DefaultChatTransport({ api, headers: { Cookie }, body: { tools } }),
    sendAutomaticallyWhen: (state) =>
      state.messages.at(-1).parts.some((part) => part.state === "approval-responded") ||
      lastAssistantMessageIsCompleteWithToolCalls(state),
    onToolCall({ toolCall: { toolName, toolCallId } }) {
      chat.addToolOutput({ tool: toolName, toolCallId, output: { city: "Oslo" } });
    },
    onData: (part) => part.transient && passing.push(part),
  });
}

const pause = () => new Promise((resolve) => setTimeout(resolve, 20));
const isBusy = () => ["submitted", "streaming"].includes(chat.status);
const shows = (words) => chat.lastMessage?.parts.some((part) => part.text === words);

await reload();
for await (const line of createInterface({ input: process.stdin })) {
  const { method, values, until } = JSON.parse(line);
  const called = method === "reload" ? reload() : method && chat[method](...values);
  if (!until) await called;
  do await pause();
  while (until ? !shows(until) : isBusy());
  const { messages, error } = chat;
  console.log(JSON.stringify({ messages, error: error?.message, passing, stored: await stored() }));
}
await chat.stop();
