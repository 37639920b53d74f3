// The JavaScript and TypeScript kernel. pipe_kernel.py describes its protocol.
'use strict'
const fs = require('node:fs')
const inspector = require('node:inspector')
const Module = require('node:module')
const path = require('node:path')
const readline = require('node:readline')
const util = require('node:util')
const vm = require('node:vm')

const [language, eventsFd] = process.argv.splice(2)
const session = new inspector.Session()
session.connect()

/** The running cell's number, or 0. */
let current = 0

function send(serial, event) {
  fs.writeFileSync(Number(eventsFd), JSON.stringify({ serial, ...event }) + '\n')
}

function finish(serial, event) {
  if (serial !== current) return
  current = 0
  if (event) send(serial, event)
  send(serial, { type: 'done' })
}

function exception(thrown) {
  const { name, message, stack } = util.types.isNativeError(thrown) ? thrown : { name: 'Error', message: util.inspect(thrown) }
  const lines = String(stack ?? '').split('\n')
  const own = lines.findIndex((line) => line.includes('node:inspector') || line.includes(__filename))
  const traceback = lines.slice(0, own < 0 ? undefined : own).join('\n')
  return { type: 'exception', exception: { name: String(name), value: String(message), traceback } }
}

const interrupted = { type: 'exception', exception: { name: 'Interrupted', value: 'The cell was interrupted.', traceback: '' } }

function result(value) {
  if (value === undefined) return undefined
  const data = { 'text/plain': util.inspect(value, { depth: 4, maxStringLength: null }) }
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      data['application/json'] = JSON.parse(JSON.stringify(value))
    } catch {
      // Cycles and big integers have only their text.
    }
  }
  return { type: 'result', result: { main: true, data } }
}

// V8's generator can't be reseeded, so Math.random draws on the kernel's.
const pool = Buffer.alloc(8192)
let drawn = pool.length
const urandom = fs.openSync('/dev/urandom', 'r')
Math.random = function random() {
  if (drawn === pool.length) {
    fs.readSync(urandom, pool)
    drawn = 0
  }
  drawn += 8
  return ((pool.readUInt32LE(drawn - 8) >>> 5) * 2 ** 26 + (pool.readUInt32LE(drawn - 4) >>> 6)) / 2 ** 53
}

// Modules resolve as they would for a file in the working directory.
const cellFile = path.join(process.cwd(), 'cell.js')
const importer = new Module(cellFile)
importer._compile('module.exports = (name, options) => import(name, options)', cellFile)
globalThis.require = Module.createRequire(cellFile)
Object.defineProperty(globalThis, '__import', { value: importer.exports })

/** Returns a script's equivalent of an import declaration. */
function importStatement(ts, node) {
  const clause = node.importClause
  const load = `await __import(${node.moduleSpecifier.getText()})`
  if (!clause) return `void ${load};`
  if (clause.isTypeOnly) return ''
  const bindings = clause.namedBindings
  const names = clause.name ? [`default: ${clause.name.text}`] : []
  if (bindings && ts.isNamedImports(bindings)) {
    for (const { propertyName, name, isTypeOnly } of bindings.elements) {
      if (!isTypeOnly) names.push(`${(propertyName ?? name).getText()}: ${name.text}`)
    }
  }
  const namespace = bindings && ts.isNamespaceImport(bindings) ? `const ${bindings.name.text} = ${load};` : ''
  return `const {${names.join(', ')}} = ${load};${namespace}`
}

/** Turns a module, perhaps with types, into a script whose names stay global. */
function compile(code) {
  if (!code || (language !== 'typescript' && !/\b(import|export)\b/.test(code))) return code
  const ts = require('/usr/share/nodejs/typescript')
  const file = ts.createSourceFile(language === 'typescript' ? 'cell.ts' : 'cell.js', code, ts.ScriptTarget.ESNext, true)
  let script = ''
  let copied = 0
  const visit = (node) => {
    let replacement
    if (ts.isImportDeclaration(node)) replacement = importStatement(ts, node)
    else if (node.kind === ts.SyntaxKind.ImportKeyword) replacement = '__import'
    else if (node.kind === ts.SyntaxKind.ExportKeyword && node.parent.parent === file) replacement = ''
    else return void ts.forEachChild(node, visit)
    script += code.slice(copied, node.getStart()) + replacement + '\n'.repeat(node.getText().split('\n').length - 1)
    copied = node.end
  }
  visit(file)
  script += code.slice(copied)
  if (language !== 'typescript') return script
  const compilerOptions = { target: ts.ScriptTarget.ES2022, module: ts.ModuleKind.ESNext }
  const { outputText, diagnostics } = ts.transpileModule(script, { compilerOptions, reportDiagnostics: true })
  if (diagnostics.length > 0) throw new SyntaxError(ts.flattenDiagnosticMessageText(diagnostics[0].messageText, '\n'))
  return outputText
}

let fetched
Object.defineProperty(globalThis, '__fetch', { value: (value) => void (fetched = value) })

/** Returns the value behind one of the inspector's handles. */
function valueOf({ objectId, unserializableValue, value }) {
  session.post('Runtime.evaluate', { expression: '__fetch', objectGroup: 'cell' }, (_, { result: receiver }) => {
    const call = { objectId: receiver.objectId, functionDeclaration: 'function (value) { this(value) }' }
    session.post('Runtime.callFunctionOn', { ...call, arguments: [{ objectId, unserializableValue, value }] })
  })
  session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  return fetched
}

function run({ serial, code, env, reseed }) {
  current = serial
  if (reseed) drawn = pool.length
  for (const [name, value] of Object.entries(env)) {
    if (value === null) delete process.env[name]
    else process.env[name] = value
  }
  const settle = (failure, answer) =>
    setImmediate(() => {
      if (serial !== current) return
      if (failure) return finish(serial, interrupted)
      const value = valueOf(answer.exceptionDetails?.exception ?? answer.result)
      finish(serial, answer.exceptionDetails ? exception(value) : result(value))
    })
  try {
    // REPL mode gives top-level await, and lets a later cell declare a name again.
    const request = { expression: compile(code), replMode: true, awaitPromise: true, objectGroup: 'cell' }
    const evaluate = () => session.post('Runtime.evaluate', request, settle)
    vm.runInNewContext('evaluate()', { evaluate }, { breakOnSigint: true })
  } catch (thrown) {
    finish(serial, thrown?.code === 'ERR_SCRIPT_EXECUTION_INTERRUPTED' ? interrupted : exception(thrown))
  }
}

for (const stream of [process.stdout, process.stderr]) stream._handle.setBlocking(true)
process.on('SIGINT', () => current && finish(current, interrupted))
process.on('uncaughtException', (thrown) => console.error('Uncaught', thrown))
readline
  .createInterface({ input: process.stdin })
  .on('line', (line) => run(JSON.parse(line)))
  .on('close', () => process.exit())
