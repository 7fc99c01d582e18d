// How long the command line takes to be of use. Exits with 1 on a miss.
import { execFileSync } from "node:child_process";
import { connect } from "../client/index.js";
import { launchRelais, relaisCommand } from "../scripts/launch.js";
import { report } from "./figures.js";
import { median } from "./flow.js";
import { describeMachine, inScratch } from "./scratch.js";

const [startsMs, sendsMs]: [number[], number[]] = [[], []];
for (let round = 0; round < 9; round++) {
  await inScratch(async (directory) => {
    const startMs = performance.now();
    const { servers } = await launchRelais("start", directory);
    const connection = await connect({ servers });
    await connection.send("first", "message");
    startsMs.push(performance.now() - startMs);
    await connection.close();

    const [program = "", ...args] = relaisCommand;
    const sendMs = performance.now();
    execFileSync(program, [...args, "send", "--servers", servers.join(), "first", "another"]);
    sendsMs.push(performance.now() - sendMs);
  });
}
console.log(describeMachine());
report("From `relais start` on an empty directory to the first confirm", median(startsMs), "ms", 500);
report("`relais send`, from start to exit", median(sendsMs), "ms", 250);
