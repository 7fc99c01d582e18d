import type { Job } from "./job.js";

export interface Line {
  readonly closed: boolean;
  close(): void;
}

/** Connections that each do one thing at a time. They are opened as needed, and end with the job. */
export class Lines<Own extends Line> {
  private readonly all = new Set<Own>();
  private readonly idle: Own[] = [];

  constructor(
    private readonly job: Job,
    private readonly create: () => Own,
    private readonly open: (line: Own) => Promise<unknown>,
  ) {
    job.atEnd(() => {
      for (const line of this.all) line.close();
    });
  }

  /** After a failure the line is closed, since its state is unknown. */
  async use<Result>(work: (line: Own) => Promise<Result>): Promise<Result> {
    this.job.aborted.throwIfAborted();
    while (this.idle.at(-1)?.closed) this.all.delete(this.idle.pop() as Own);
    const line = this.idle.pop() ?? this.create();
    try {
      if (!this.all.has(line)) {
        this.all.add(line);
        await this.open(line);
      }
      const result = await work(line);
      this.idle.push(line);
      return result;
    } catch (error) {
      this.all.delete(line);
      line.close();
      throw error;
    }
  }
}
