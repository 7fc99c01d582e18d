import type { IncomingHttpHeaders } from "node:http";
import type { Dispatcher } from "undici";
import { describe } from "../../../lib/errors/relais-error.js";
import { bodyBytesMax } from "../../../lib/message/limits.js";
import { Setback } from "../failures.js";

export interface Answer {
  readonly status: number;
  readonly headers: IncomingHttpHeaders;
  readonly body: Buffer;
  /** False if the body is too large for a message, and so is cut short. */
  readonly isWhole: boolean;
}

type Head = Pick<Answer, "status" | "headers">;

/** It rejects with a `Setback`, which tells whether the service may have got the request. */
export function call(pool: Dispatcher, request: Dispatcher.DispatchOptions, timeoutMs: number): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let [bytes, head]: [number, Head | undefined] = [0, undefined];
    let begun: Dispatcher.DispatchController | undefined;
    let late: Setback | undefined;
    const timer = setTimeout(() => {
      late = begun
        ? new Setback("timeout", `No answer came in ${timeoutMs} ms.`, { isOutcomeUnknown: true })
        : new Setback("error", `No connection was made in ${timeoutMs} ms.`);
      reject(late);
      begun?.abort(late);
    }, timeoutMs);
    const end = (isWhole: boolean): void => {
      clearTimeout(timer);
      resolve({ ...(head as Head), body: Buffer.concat(chunks), isWhole });
    };
    pool.dispatch(request, {
      onRequestStart(controller) {
        begun = controller;
        if (late !== undefined) controller.abort(late);
      },
      onResponseStart(_, status, headers) {
        head = { status, headers };
      },
      onResponseData(controller, chunk) {
        bytes += chunk.length;
        if (bytes <= bodyBytesMax) chunks.push(chunk);
        else {
          end(false);
          controller.abort(new Error("The answer is too large."));
        }
      },
      onResponseEnd: () => end(true),
      onResponseError(_, error) {
        clearTimeout(timer);
        reject(
          new Setback("error", `The call has failed: ${describe(error) || (error as NodeJS.ErrnoException).code}`, {
            isOutcomeUnknown: begun !== undefined,
          }),
        );
      },
    });
  });
}
