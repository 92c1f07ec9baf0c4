// Runs a promptfoo project's JavaScript and Nunjucks templates: one JSON line in and one out, on the socket in argv.
import { createRequire } from "node:module";
import { Socket } from "node:net";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const socket = new Socket({ fd: Number(process.argv[2]) });
const projectRequire = createRequire(`${process.cwd()}/`);
process.mainModule = { require: projectRequire }; // how inline code reaches require() in promptfoo
const providers = new Map();
let templates;

class CannotLoad extends Error {}

async function exported(file, name, tsx) {
  let module;
  try {
    // Node's own support for TypeScript takes no import without an extension, and no path from tsconfig.json.
    if (tsx) await import(pathToFileURL(createRequire(`${tsx}/`).resolve("tsx")));
    module = await import(pathToFileURL(file));
  } catch (error) {
    throw new CannotLoad(error.message);
  }
  const main = module.default;
  const found = name ? (module[name] ?? main?.[name]) : (main?.default ?? main);
  if (typeof found !== "function") throw new CannotLoad(`it exports no function ${name || "as its default"}`);
  return found;
}

// A one-line check may declare variables first. Its result is then the longest tail that is one expression.
function compiled(parameters, code) {
  const compile = (body) => new Function(...parameters, "process", body);
  if (code.includes("\n")) return compile(code);
  const line = code.trim().replace(/;+$/, "");
  if (!/^(const|let|var)\s/.test(line)) return compile(`return ${line}`);
  for (const { index } of line.matchAll(/;/g)) {
    const [head, tail] = [line.slice(0, index + 1), line.slice(index + 1)];
    try {
      compile(head);
      return compile(`${head} return (${tail}\n)`);
    } catch {}
  }
  return compile(line);
}

const withProvider = (context) =>
  context?.provider ? { ...context, provider: { ...context.provider, id: () => context.provider.id } } : context;

const operations = {
  async call({ file, name, tsx, arguments: given }) {
    return (await exported(file, name, tsx))(...given.map(withProvider));
  },
  async inline({ code, parameters, arguments: given }) {
    const result = compiled(parameters, code)(...given, process);
    return typeof result === "function" ? result(...given) : result;
  },
  async provide({ file, name, tsx, arguments: [prompt, options, context] }) {
    const made = await exported(file, name, tsx);
    if (!made.prototype?.callApi) return made(prompt, context);
    if (!providers.has(made)) providers.set(made, new made(options));
    return providers.get(made).callApi(prompt, context, {});
  },
  async render({ nunjucks, filters, template, variables }) {
    if (!templates) {
      const environment = projectRequire(nunjucks).configure({ autoescape: false });
      environment.addGlobal("env", process.env).addFilter("load", (text) => JSON.parse(text));
      for (const [name, file] of Object.entries(filters)) environment.addFilter(name, await exported(file));
      templates = environment;
    }
    return templates.renderString(template, variables);
  },
};

for await (const line of createInterface({ input: socket })) {
  const request = JSON.parse(line);
  let answer;
  try {
    answer = JSON.stringify({ value: await operations[request.operation](request) });
  } catch (error) {
    answer = JSON.stringify({ error: String(error?.message ?? error), cannot_load: error instanceof CannotLoad });
  }
  socket.write(`${answer}\n`);
}
process.exit();
