// The page's side of the HTTP API.

export class ApiError extends Error {
  constructor({ message, code, param }, status) {
    super(message);
    Object.assign(this, { code, param, status });
  }
}

function lose() {
  throw new Error("The connection to the server was lost.");
}

async function request(path, key, options = {}) {
  // A header holds bytes, and fetch throws at a character that is not one.
  const keyBytes = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${keyBytes}` }) };
  const response = await fetch(path, { ...options, headers }).catch(lose);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (error?.message) throw new ApiError(error, response.status);
  if (response.status >= 502) lose(); // a proxy, answering for a server that is away
  throw new ApiError({ message: `The server answered ${response.status}.` }, response.status);
}

export async function fetchModel(key) {
  return (await (await request("v1/models", key)).json()).data[0];
}

// JSON.stringify refuses a BigInt, and a Number would round a large seed.
function toJson(fields) {
  const spell = (value) => (typeof value === "bigint" ? value : JSON.stringify(value));
  return `{${Object.entries(fields).map(([name, value]) => `"${name}":${spell(value)}`)}}`;
}

async function* readChunks(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(lose);
    if (done) lose();
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line.startsWith("data: [DONE]")) return;
      if (!line.startsWith("data: {")) continue;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(chunk.error);
      yield chunk;
    }
  }
}

// Resolves, once the server has taken the request, to the reply's chunks. These throw if the stream ends early.
export async function streamChat(fields, key, signal) {
  const stream_options = { include_usage: true, continuous_usage_stats: true };
  const body = toJson({ ...fields, stream: true, stream_options });
  return readChunks((await request("v1/chat/completions", key, { method: "POST", body, signal })).body);
}
