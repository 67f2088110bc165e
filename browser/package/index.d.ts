/** A URL may be relative to the page. */
export type ModelFile = string | URL | File | Blob;

export interface Abortable {
  /** The call then fails with the signal's reason. */
  signal?: AbortSignal;
}

export interface LoadOptions extends Abortable {
  onProgress?(progress: Progress): void;
  /** Whether the browser keeps downloads, by their URLs, and what probing found out. Default true. */
  cache?: boolean;
  /** The most tokens in a prompt and its answer together. Default: all that fit, in a cache that grows with use. */
  context?: number;
  /** The most bytes to use on the GPU. Browsers do not tell how many there are. */
  gpuMemory?: number;
  /** A Jinja template, in place of the model's own. */
  chatTemplate?: string;
  /** Capabilities of the GPU not to use. */
  disable?: ("dot" | "f16" | "subgroups" | "fusion")[];
}

export interface Progress {
  /** Probing counts kernels, and the others count bytes. Opening may count nothing. */
  stage: "downloading" | "opening" | "probing" | "uploading";
  done: number;
  total: number | null;
  /** Of the file that is being downloaded. */
  url?: string;
}

/** Loads a GGUF file, the parts of a split one, or the files of a safetensors folder. */
export function load(source: ModelFile | ModelFile[], options?: LoadOptions): Promise<Model>;

export interface DoctorOptions extends Abortable {
  /** Whether to try every weight format, and not two. Default false. */
  thorough?: boolean;
  /** Whether to time each kernel too. Default true. */
  timed?: boolean;
  onResult?(result: KernelResult): void;
}

/** Tests every kernel on the GPU against the CPU. It needs no model. */
export function doctor(options?: DoctorOptions): Promise<Report>;

/** Removes one download from the browser's cache, or all that Keel keeps there. */
export function clearCache(url?: string | URL): Promise<void>;

export interface Model {
  readonly info: ModelInfo;
  readonly chat: {
    readonly completions: {
      /** Leaving the loop over a stream ends its answer. */
      create(request: ChatRequest & { stream: true }, options?: Abortable): Promise<AsyncIterable<ChatChunk>>;
      create(request: ChatRequest & { stream?: false }, options?: Abortable): Promise<ChatCompletion>;
    };
  };
  readonly embeddings: { create(request: EmbeddingRequest, options?: Abortable): Promise<Embeddings> };
  /** Where it runs now, and what it has survived. */
  device(): Promise<DeviceStatus>;
  /** Frees its memory. Requests in flight fail with the code `closed`. */
  close(): Promise<void>;
}

export interface ModelInfo {
  name: string;
  architecture: string;
  task: "generate" | "embed" | "rerank";
  quantization: string;
  parameters: number;
  context: number;
}

export interface DeviceStatus {
  name: string;
  capabilities: string[];
  kernels: string[];
  context: number;
  fallbacks: string[];
  faults: number;
  last_fault: string | null;
}

export type ErrorCode =
  | "no_webgpu"
  | "no_engine"
  | "download"
  | "storage"
  | "bad_model"
  | "device"
  | "invalid_request"
  | "context_length_exceeded"
  | "invalid_answer"
  | "closed"
  | "crashed";

/** Its message says what is wrong, and what to do. */
export class KeelError extends Error {
  constructor(code: ErrorCode, message: string);
  code: ErrorCode;
}

export type Content = string | { type: "text"; text: string }[];

export interface ToolCall {
  id: string;
  type: "function";
  function: { name: string; arguments: string };
}

export interface AssistantMessage {
  role: "assistant";
  content: string;
  reasoning?: string;
  tool_calls?: ToolCall[];
}

export type Message =
  | { role: "system" | "developer" | "user"; content: Content }
  | { role: "assistant"; content?: Content | null; reasoning?: string; tool_calls?: ToolCall[] }
  | { role: "tool"; content: Content; tool_call_id: string };

export interface ChatRequest {
  messages: Message[];
  /** Only echoed. */
  model?: string;
  stream?: boolean;
  stream_options?: { include_usage?: boolean };
  max_tokens?: number;
  max_completion_tokens?: number;
  temperature?: number;
  top_p?: number;
  /** Default 40, and 0 for no limit. */
  top_k?: number;
  min_p?: number;
  frequency_penalty?: number;
  presence_penalty?: number;
  /** A negative one is as none. */
  seed?: number;
  n?: 1;
  logprobs?: false;
  /** Ignored. */
  user?: string;
  stop?: string | string[];
  response_format?:
    | { type: "text" | "json_object" }
    | { type: "json_schema"; json_schema: { schema: object; name?: string; strict?: boolean } };
  tools?: {
    type: "function";
    function: { name: string; description?: string; parameters?: object; strict?: boolean };
  }[];
  tool_choice?: "auto" | "none" | "required" | { type: "function"; function: { name: string } };
  parallel_tool_calls?: boolean;
  reasoning_effort?: "none" | "low" | "medium" | "high";
}

export type FinishReason = "stop" | "length" | "tool_calls";

export interface Usage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
}

export interface ChatCompletion {
  id: string;
  object: "chat.completion";
  created: number;
  model: string;
  choices: { index: number; message: AssistantMessage; finish_reason: FinishReason }[];
  usage: Usage;
}

export interface ChatChunk {
  id: string;
  object: "chat.completion.chunk";
  created: number;
  model: string;
  choices: {
    index: number;
    delta: { role?: "assistant"; content?: string; reasoning?: string; tool_calls?: (ToolCall & { index: number })[] };
    finish_reason: FinishReason | null;
  }[];
  /** With `include_usage`, in a last chunk that has no choices. */
  usage?: Usage;
}

export interface EmbeddingRequest {
  input: string | string[];
  /** Only echoed. */
  model?: string;
  dimensions?: number;
  /** Whether to cut a text that is too long, and not refuse it. */
  truncate?: boolean;
  encoding_format?: "float";
}

export interface Embeddings {
  object: "list";
  model: string;
  data: { object: "embedding"; index: number; embedding: number[] }[];
  usage: { prompt_tokens: number; total_tokens: number };
}

export interface KernelResult {
  variant: string;
  compiled_for: string;
  outcome: "passed" | "wrong" | "rejected" | "crashed" | "unsupported" | "flaky" | "not_run";
  cause: string | null;
  error: number | null;
  /** Billions of multiply-adds a second, or of values for a kernel that does little arithmetic. */
  speed: number | null;
  is_chosen: boolean;
}

/** These are the main fields of what `keel doctor --json` writes. */
export interface Report {
  adapters: {
    name: string;
    driver: string;
    is_software: boolean;
    capabilities: string[];
    is_usable: boolean;
    kernels: KernelResult[];
    failures: string[];
  }[];
  notes: string[];
  failures: string[];
}
