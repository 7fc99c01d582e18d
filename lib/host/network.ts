/** An ordered stream of bytes, which may end or fall silent at any point. */
export interface Socket {
  /**
   * The pieces must not change afterwards, except in ways that the receiver ignores. With `mayWait`, small writes that
   * closely follow another are held until the event loop has handled its input, and share a system call.
   */
  write(pieces: readonly Uint8Array[], mayWait?: boolean): void;
  /** What was written and has not left this process. Absent where writes never wait. */
  readonly unsentBytes?: number;
  /** Sends what was written, if it can. No handler is called afterwards. */
  close(): void;
  /** Bytes that are `borrowed` are written over after the call. */
  onData: (bytes: Buffer, borrowed: boolean) => void;
  /** `refused` means that the host answered and nothing listens there. */
  onClose: (cause: string, refused: boolean) => void;
}

export interface Listener {
  /** With the port that was really taken. */
  readonly address: string;
  close(): void;
}

export interface Network {
  listen(address: string, onSocket: (socket: Socket) => void): Promise<Listener>;
  /** The socket takes writes at once. A failure to connect arrives as its close. */
  dial(address: string): Socket;
}
