// What the console reads of the API's replies. /v1/openapi.json has all of their fields.

type Child = Node | string | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>;

/** A part of the page. Its signal says when it is taken away. */
interface View {
  name: string;
  query: URLSearchParams;
  signal: AbortSignal;
}

interface Sandbox {
  name: string;
  vm_state: "running" | "paused" | "stopped" | "unknown";
  remote?: string | null;
  stop_reason: string | null;
  workspace: string;
  no_workspace: boolean;
  image: string;
  cpus: number;
  memory_bytes: number;
  isolated: boolean;
  strict: boolean;
  forked_from: string | null;
  listening?: { port: number; host_port: number | null }[];
}

interface Session {
  id: string;
  label: string | null;
  sandbox: string;
  command: string;
  runner: string | null;
  state: "working" | "waiting" | "exited";
  attached: boolean;
  exit_code: number | null;
  asleep: boolean;
}

interface Usage {
  cpu_seconds: number;
  memory_bytes: number;
  traffic_bytes: number;
}

interface Overview {
  sandboxes: Sandbox[];
  sessions: Session[];
  usage: Record<string, Usage>;
}

interface Change {
  path: string;
  status: string;
  renamed_from: string | null;
  old_mode: string | null;
  new_mode: string | null;
  conflict: boolean;
  risk: string | null;
}

interface Review {
  since: number;
  changes: Change[];
  folded?: { path: string; files: number; risky: number; examples: string[] }[];
  held: { path: string }[];
  warnings: string[];
  patch: string;
  truncated: boolean;
}

interface Checkpoint {
  number: number;
  tag: string | null;
  cause: string;
  taken: string;
}

interface Denial {
  host: string;
  port: number;
  protocol: string;
  count: number;
  last_seen: string;
  rule: string | null;
  cause: string;
  reason: string;
  request?: string;
  allow_with?: string;
}

/** Its other fields depend on `event`. */
interface SandboxEvent {
  time: string;
  event: string;
  [field: string]: any;
}

/** One side of one row of a diff. */
interface Line {
  number: number;
  text: string;
  kind: "same" | "added" | "deleted";
}

interface Hunk {
  title: string;
  rows: [Line | null, Line | null][];
}
