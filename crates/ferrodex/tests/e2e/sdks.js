// A tool round trip through one official SDK, with its streaming helper and then without. It prints what it got.
// Arguments: the API, the model, and any headers as JSON.
const assert = require("node:assert");
const [api, model, headers] = process.argv.slice(1);
const options = { maxRetries: 0, defaultHeaders: JSON.parse(headers) };
const openai = () => new (require("openai").OpenAI)(options);
const anthropic = () => new (require("@anthropic-ai/sdk").Anthropic)(options);

const name = "weather";
const parameters = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const question = { role: "user", content: "How warm is Oslo?" };
const has = (object, keys) => keys.split(" ").forEach((key) => assert(key in object, `no ${key}`));

const trips = {
  async messages(streams) {
    const { messages: client } = anthropic();
    const body = { model, max_tokens: 4096, messages: [question], tools: [{ name, input_schema: parameters }] };
    const ask = () => (streams ? client.stream(body).finalMessage() : client.create(body));
    const first = await ask();
    const call = first.content.at(-1);
    assert.equal(first.stop_reason, "tool_use");
    const result = { type: "tool_result", tool_use_id: call.id, content: "RESULT" };
    body.messages.push({ role: "assistant", content: first.content }, { role: "user", content: [result] });
    const { content, usage, stop_reason } = await ask();
    assert.equal(stop_reason, "end_turn");
    const input = usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens;
    return [call.name, call.input, content[0].text, input, usage.cache_read_input_tokens, usage.output_tokens];
  },

  async chat(streams) {
    const client = openai().chat.completions;
    const body = { model, messages: [question], tools: [{ type: "function", function: { name, parameters } }] };
    const counted = { stream_options: { include_usage: true } };
    const ask = () => (streams ? client.stream({ ...body, ...counted }).finalChatCompletion() : client.create(body));
    const [first] = (await ask()).choices;
    const [{ id, function: call }] = first.message.tool_calls;
    assert.equal(first.finish_reason, "tool_calls");
    body.messages.push(first.message, { role: "tool", tool_call_id: id, content: "RESULT" });
    const { choices, usage } = await ask();
    assert.equal(choices[0].finish_reason, "stop");
    const counts = [usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens];
    return [call.name, JSON.parse(call.arguments), choices[0].message.content, ...counts];
  },

  async responses(streams) {
    const client = openai().responses;
    const tools = [{ type: "function", name, parameters, strict: false }];
    const body = { model, instructions: "Be brief.", input: question.content, tools };
    const ask = () => (streams ? client.stream(body).finalResponse() : client.create(body));
    const first = await ask();
    const call = first.output.at(-1);
    body.input = [question, ...first.output, { type: "function_call_output", call_id: call.call_id, output: "RESULT" }];
    const second = await ask();
    // The native backend's own response is passed on as it is.
    if (model.includes("/")) {
      has(second, "id created_at error incomplete_details instructions metadata model object output");
      has(second, "parallel_tool_calls temperature tool_choice tools top_p");
    }
    const { input_tokens, input_tokens_details, output_tokens } = second.usage;
    const counts = [input_tokens, input_tokens_details.cached_tokens, output_tokens];
    return [call.name, JSON.parse(call.arguments), second.output[0].content[0].text, ...counts];
  },
};

(async () => console.log(JSON.stringify([await trips[api](true), await trips[api](false)])))();
