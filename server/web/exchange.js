// Asks the model one turn of a chat, and records its reply as it comes.

import { streamChat } from "./client.js";
import { model } from "./connection.js";
import { questionMessage } from "./conversation.js";
import { apiKey } from "./settings.js";

const SAVE_EVERY_MS = 500;

export const isTooLong = (error) => error.code === "context_length_exceeded" || error.status === 413;

// The API names a picture by its place in the request.
function namePicture(error, messages, pictures) {
  const [, message, part] = /^messages\[(\d+)]\.content\[(\d+)]\.?/.exec(error.param) ?? [];
  const url = messages[message]?.content[part]?.image_url?.url;
  const picture = pictures.find((candidate) => candidate.url === url);
  if (picture) error.message = error.message.replace(`'${error.param}'`, () => picture.name);
  error.isAboutPicture = Boolean(picture);
}

function request(earlier, question, { system, numbers }, signal) {
  const messages = [
    ...(system.trim() ? [{ role: "system", content: system }] : []),
    ...earlier.flatMap((turn) => [questionMessage(turn.question), { role: "assistant", content: turn.reply.content }]),
    questionMessage(question),
  ];
  return streamChat({ messages, ...numbers }, apiKey(), signal).catch((error) => {
    namePicture(error, messages, [...earlier, { question }].flatMap((turn) => turn.question.pictures));
    throw error;
  });
}

// Leaves out the older half of the chat until the rest fits, which also leaves room for some turns to come.
async function requestShortened(chat, { id, question }, settings, signal) {
  let earlier = chat.turnsBefore(id);
  for (;;) {
    earlier = earlier.slice(Math.ceil(earlier.length / 2));
    try {
      const chunks = await request(earlier, question, settings, signal);
      chat.save({ start: earlier[0]?.id ?? id });
      return chunks;
    } catch (error) {
      if (earlier.length === 0 || !(isTooLong(error) || error.isAboutPicture)) throw error;
    }
  }
}

function endingOf({ finish_reason }, usage) {
  if (finish_reason !== "length") return finish_reason ? "whole" : "unfinished";
  return usage.total_tokens >= model?.max_model_len ? "full" : "limit";
}

// Throws what went wrong, unless `signal` stopped it. An earlier reply is replaced only once the new one has begun.
export async function exchange(chat, id, { settings, shorten, signal }) {
  const turn = chat.turn(id);
  const name = `reply:${id}`;
  const asked = performance.now();
  let reply = { content: "", reasoning: "", tokens: 0, ending: "unfinished" };
  let saved = -Infinity;
  const keep = (value) => chat.save({ [name]: value });
  const onLeaving = () => reply.tokens > 0 && keep(reply);
  addEventListener("pagehide", onLeaving);
  chat.show({ [name]: reply });
  try {
    const chunks = await (shorten
      ? requestShortened(chat, turn, settings, signal)
      : request(chat.turnsBefore(id), turn.question, settings, signal));
    for await (const { choices: [choice], usage } of chunks) {
      if (!choice || !usage.completion_tokens) continue;
      const elapsed = (performance.now() - asked) / 1000;
      const wait = reply.wait ?? elapsed;
      reply = {
        content: reply.content + (choice.delta.content ?? ""),
        reasoning: reply.reasoning + (choice.delta.reasoning ?? ""),
        tokens: usage.completion_tokens,
        wait,
        seconds: elapsed - wait,
        ending: endingOf(choice, usage),
      };
      if (performance.now() - saved < SAVE_EVERY_MS) {
        chat.show({ [name]: reply });
      } else {
        keep(reply);
        saved = performance.now();
      }
    }
  } catch (error) {
    if (!signal.aborted && reply.ending === "unfinished") throw error;
  } finally {
    removeEventListener("pagehide", onLeaving);
    if (reply.ending === "unfinished") reply = { ...reply, ending: signal.aborted ? "stopped" : "cut" };
    if (reply.tokens > 0) keep(reply);
    else chat.show({ [name]: turn.reply });
  }
}
