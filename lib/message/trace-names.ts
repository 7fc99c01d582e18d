/** The annotations that hold a message's W3C Trace Context. */
export const traceNames = ["traceparent", "tracestate"] as const;
