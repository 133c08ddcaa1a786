// Drives two workers with the protocols' own clients: node scenarios.cjs PROTOCOL SCENARIO URL URL GATE
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { HttpAgent } = require("@ag-ui/client");
const ai = require("ai");

const [protocol, scenario, ...rest] = process.argv.slice(2);
const [one, two] = rest.slice(0, 2).map((url) => `${url}/${protocol}`);
const release = () => fs.writeFileSync(rest[2], "");
const until = async (is) => {
  while (!is()) await new Promise((go) => setTimeout(go, 10));
};
const PICK = { name: "pick", description: "Pick a colour.", parameters: { type: "object" } };

// Each class gives what a page would show as a list of strings.
class AgUi {
  constructor() {
    this.agent = new HttpAgent({ url: one });
    this.id = this.agent.threadId;
    this.agent.subscribe({
      onEvent: ({ event }) => void (this.last = event),
      onTextMessageContentEvent: () => void this.deltas++,
    });
    this.deltas = 0;
  }
  use(url) {
    this.agent.url = url;
  }
  get ended() {
    return this.last.type === "RUN_FINISHED" ? this.last.outcome.type : this.last.type;
  }
  get shown() {
    return AgUi.show(this.agent.messages);
  }
  static show(messages) {
    return messages.flatMap((m) => [
      ...(m.content ? [m.content] : []),
      ...(m.toolCalls ?? []).map((c) => `${c.function.name}${JSON.stringify(JSON.parse(c.function.arguments))}`),
    ]);
  }
  run(more) {
    return this.agent.runAgent({ tools: [PICK], ...more });
  }
  say(content) {
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    return this.run();
  }
  decide(approved) {
    assert.equal(this.ended, "interrupt");
    const [{ id }] = this.agent.pendingInterrupts;
    return this.run({ resume: [{ interruptId: id, status: "resolved", payload: { approved } }] });
  }
  answer(value) {
    const [toolCallId] = this.last.outcome.pendingToolCallIds;
    this.agent.addMessage({ id: "answer", role: "tool", toolCallId, content: JSON.stringify(value) });
    return this.run();
  }
  hangUp() {
    this.agent.abortRun();
  }
  reconnect() {
    return this.run();
  }
  regenerate() {
    this.agent.setMessages(this.agent.messages.slice(0, this.agent.messages.findLastIndex((m) => m.role === "user") + 1));
    return this.run();
  }
  edit(content) {
    this.agent.setMessages([{ ...this.agent.messages[0], content }]);
    return this.run();
  }
  async load(messages) {
    this.agent.setMessages(messages);
  }
}

class AiSdk {
  constructor() {
    const state = {
      status: "ready",
      messages: [],
      pushMessage: (m) => (state.messages = [...state.messages, structuredClone(m)]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (at, m) => {
        state.messages = state.messages.with(at, structuredClone(m));
        this.deltas++;
      },
      snapshot: structuredClone,
    };
    this.transport = new ai.DefaultChatTransport({ api: one, body: { tools: { pick: PICK } } });
    this.chat = new (class extends ai.AbstractChat {})({
      state,
      transport: this.transport,
      onToolCall: ({ toolCall }) => void this.asked.push(toolCall),
      onFinish: ({ finishReason }) => void (this.finishes.push(finishReason)),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat) ||
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat),
    });
    Object.assign(this, { id: this.chat.id, deltas: 0, asked: [], finishes: [] });
  }
  use(url) {
    this.transport.api = url;
  }
  get ended() {
    assert.deepEqual([this.chat.error, this.asked], [undefined, []]);
    return { stop: "success", undefined: "cancelled" }[this.finishes.at(-1)];
  }
  get shown() {
    return AiSdk.show(this.chat.messages);
  }
  static show(messages) {
    return messages.flatMap(({ parts }) => {
      const shown = [];
      let results = [];
      for (const part of [...parts, { type: "step-start" }]) {
        if (part.type === "step-start") shown.push(...results.splice(0));
        if (part.text && !part.providerMetadata?.agentloop.void) shown.push(part.text);
        if (!ai.isToolUIPart(part)) continue;
        shown.push(`${ai.getToolName(part)}${JSON.stringify(part.input)}`);
        const result = part.state === "output-denied" ? "The call was denied." : (part.errorText ?? part.output);
        if (result) results.push(typeof result === "string" ? result : JSON.stringify(result));
      }
      return shown;
    });
  }
  say(text) {
    return this.chat.sendMessage({ text });
  }
  async sentByItself(action) {
    const count = this.finishes.length;
    await action();
    await until(() => this.finishes.length > count);
  }
  decide(approved) {
    const { id } = this.chat.lastMessage.parts.find((p) => p.state === "approval-requested").approval;
    return this.sentByItself(() => this.chat.addToolApprovalResponse({ id, approved }));
  }
  answer(output) {
    const { toolName: tool, toolCallId } = this.asked.shift();
    return this.sentByItself(() => this.chat.addToolOutput({ tool, toolCallId, output }));
  }
  hangUp() {
    return this.chat.stop();
  }
  reconnect() {
    return this.chat.resumeStream();
  }
  regenerate() {
    return this.chat.regenerate();
  }
  edit(text) {
    return this.chat.sendMessage({ text, messageId: this.chat.messages[0].id });
  }
  async load(messages) {
    this.chat.messages = await ai.validateUIMessages({ messages });
  }
}

const Client = protocol === "ag-ui" ? AgUi : AiSdk;
const client = new Client();
const REFUND = ["refund", "I will.", 'refund{"cents":900}', "email{}"];

async function halfWay() {
  const saying = client.say("slow");
  await until(() => client.shown.includes("Half way."));
  return { saying };
}

const scenarios = {
  async answer() {
    await client.say("hello");
    assert.ok(client.deltas > 3);
    client.use(two);
    await client.say("again");
    return ["hello", "Hmm.", "You said: hello.", "again", "Hmm.", "You said: hello, again."];
  },
  async approval() {
    await client.say("refund");
    client.use(two);
    await client.decide(true);
    return [...REFUND, "refunded 900", "emailed", "Got: refunded 900"];
  },
  async denial() {
    await client.say("refund");
    client.use(two);
    await client.decide(false);
    return [...REFUND, "The call was denied.", "The call was not run.", "Got: Denied"];
  },
  async front_end_tool() {
    await client.say("pick");
    client.use(two);
    await client.answer({ colour: "red" });
    return ["pick", "pick{}", '{"colour":"red"}', 'Got: {"colour":"red"}'];
  },
  async external_tool() {
    await client.say("locate");
    client.use(two);
    await client.answer({ city: "Cork" });
    return ["locate", "locate{}", '{"city":"Cork"}', 'Got: {"city":"Cork"}'];
  },
  async stop() {
    const { saying } = await halfWay();
    assert.equal((await fetch(`${two}/${client.id}/stream`, { method: "DELETE" })).status, 204);
    await saying;
    assert.equal(client.ended, "cancelled");
    await client.say("next");
    return ["slow", "Half way.", "next", "Hmm.", "You said: slow, next."];
  },
  async reconnect() {
    const { saying } = await halfWay();
    await client.hangUp();
    await saying;
    client.use(two);
    const reconnecting = client.reconnect();
    await until(() => !client.shown.includes("Half way."));
    release();
    await reconnecting;
    return ["slow", "Half way.", "email{}", "emailed", "Got: emailed"];
  },
  async mid_run() {
    const { saying } = await halfWay();
    await client.hangUp();
    await saying;
    client.use(two);
    const steering = client.say("next");
    while ((await history()).length < 2) await new Promise((go) => setTimeout(go, 10));
    release();
    await steering;
    assert.deepEqual(client.shown.slice(-3), ["next", "Hmm.", "You said: slow, next."]);
    await client.load(await history());
    return ["slow", "Half way.", "email{}", "The call was not run.", ...client.shown.slice(-3)];
  },
  async retry() {
    await client.say("cut");
    await client.say("cut otherwise");
    return ["cut", "Hmm.", "The whole answer.", "cut otherwise", "Another answer."];
  },
  async edit_and_regenerate() {
    await client.say("hello");
    await client.say("count");
    client.use(two);
    await client.regenerate();
    assert.deepEqual(client.shown.slice(-2), ["count", "Take 2."]);
    client.use(one);
    await client.edit("goodbye");
    await client.load(await history());
    await client.say("again");
    return ["goodbye", "Hmm.", "You said: goodbye.", "again", "Hmm.", "You said: goodbye, again."];
  },
};

const history = async () => (await fetch(`${two}/${client.id}/messages`)).json();

scenarios[scenario]().then(async (expected) => {
  assert.equal(client.ended, "success");
  assert.deepEqual(client.shown, expected);
  await client.load(await history());
  assert.deepEqual(client.shown, expected);
  console.log("passed");
});
