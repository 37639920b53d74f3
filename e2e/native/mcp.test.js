import assert from 'node:assert/strict'
import { get } from 'node:http'
import { text } from 'node:stream/consumers'
import { after, before, describe, test } from 'node:test'
import { Client } from '@modelcontextprotocol/sdk/client/index.js'
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js'
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js'
import { eventually } from '../support.js'

const { BRIG_URL, BRIG_API_KEY } = process.env
const pixel = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=='

const overHTTP = (key) =>
  new StreamableHTTPClientTransport(new URL('/mcp', BRIG_URL), { requestInit: { headers: { Authorization: `Bearer ${key}` } } })
const transports = {
  http: () => overHTTP(BRIG_API_KEY),
  stdio: () => new StdioClientTransport({ command: '../../bin/brig', args: ['mcp'], env: { BRIG_URL, BRIG_API_KEY } }),
}

const textOf = (result) => result.content.map((part) => part.text).join('\n')

for (const [name, transport] of Object.entries(transports)) {
  describe(name, () => {
    const client = new Client({ name: 'test', version: '1' })
    const sandbox = `mcp-${name}`
    const attempt = (tool, args, options) => client.callTool({ name: tool, arguments: args }, undefined, { timeout: 300_000, ...options })
    const call = async (tool, args) => {
      const result = await attempt(tool, args)
      assert.ok(!result.isError, textOf(result))
      return textOf(result)
    }
    const refusal = async (tool, args) => {
      const result = await attempt(tool, args)
      assert.ok(result.isError, textOf(result))
      return textOf(result)
    }
    const run = (command, more) => call('run_command', { sandbox, command, ...more })

    before(async () => {
      await client.connect(transport())
      assert.match(await call('create_sandbox', { name: sandbox }), /running/)
    })
    after(async () => {
      await call('delete_sandbox', { sandbox })
      await client.close()
    })

    test('tools are described, and failures say what to do', async () => {
      const { tools } = await client.listTools()
      const read = tools.find((tool) => tool.name === 'read_file')
      assert.deepEqual(read.inputSchema.required, ['sandbox', 'path'])
      assert.equal(read.annotations.readOnlyHint, true)
      assert.match(await call('list_sandboxes', {}), new RegExp(`named ${sandbox}`))
      assert.match(await refusal('run_command', { sandbox: 'absent', command: 'true' }), /sandbox_not_found.*List sandboxes/)
    })

    test('long output is cut in the middle', async () => {
      assert.equal(await run('echo out; echo err >&2; exit 3'), 'exit code 3\n--- stdout ---\nout\n\n--- stderr ---\nerr\n')
      const long = await run('seq 100000')
      assert.match(long, /^exit code 0\n--- stdout ---\n1\n2\n[^]*\[cut: 572511 of 588895 bytes[^]*\n100000\n$/)
      assert.ok(long.length < 17_000)
    })

    test('a command that outlasts the wait can be followed and killed', async () => {
      const [, command_id, cursor] = (await run('sleep 600', { wait_seconds: 0.2 })).match(/still running: command_id (\w+), cursor (\S+)/)
      await call('kill_command', { sandbox, command_id })
      assert.match(await call('command_output', { sandbox, command_id, cursor }), /killed by SIGKILL/)
    })

    test('files are written, edited and read in parts', async () => {
      const path = 'notes/a.txt'
      await call('write_file', { sandbox, path, content: 'one\r\ntwo\r\ntwo\r\n' })
      assert.match(await refusal('edit_file', { sandbox, path, old_text: 'two', new_text: '2' }), /2 times/)
      assert.match(await refusal('edit_file', { sandbox, path, old_text: 'three', new_text: '3' }), /not in/)
      await call('edit_file', { sandbox, path, old_text: 'one\ntwo', new_text: '1\n2' })
      assert.equal(await call('read_file', { sandbox, path }), '1\r\n2\r\ntwo\r\n')
      assert.equal(await call('read_file', { sandbox, path: 'notes' }), 'a.txt (11B)\n')
      assert.match(await refusal('read_file', { sandbox, path: '/bin/sh' }), /neither text nor an image/)

      const content = '€'.repeat(12_000)
      await call('write_file', { sandbox, path, content })
      const parts = []
      for (let offset = 0; offset >= 0; ) {
        const [part, note] = (await attempt('read_file', { sandbox, path, offset })).content
        parts.push(part.text)
        offset = note ? Number(note.text.match(/offset (\d+)/)[1]) : -1
      }
      assert.equal(parts.length, 3)
      assert.equal(parts.join(''), content)
    })

    test('an image is an image', async () => {
      await run(`echo ${pixel} | base64 -d >pixel`)
      assert.deepEqual((await attempt('read_file', { sandbox, path: 'pixel' })).content, [{ type: 'image', mimeType: 'image/png', data: pixel }])
    })

    test('a port has an address that opens it', async () => {
      await run('mkdir site && cd site && echo served >index.html && python3 -m http.server 8000', { wait_seconds: 0.1 })
      const address = new URL((await call('port_url', { sandbox, port: 8000 })).split('\n')[0])
      const headers = { Host: address.host, 'Brig-Port-Token': address.searchParams.get('brig_port_token') }
      const page = () => new Promise((resolve, reject) => get(BRIG_URL, { headers }, (answer) => resolve(text(answer))).on('error', reject))
      await eventually('the page', async () => (await page()) === 'served\n')
    })

    test('checkpoint, rollback and fork', async () => {
      await run('echo kept >state')
      const [checkpoint] = (await call('checkpoint', { sandbox })).split(':')
      await run('rm state')
      assert.ok((await call('list_checkpoints', { sandbox })).includes(checkpoint))
      await call('rollback', { sandbox, checkpoint })
      const [copy] = (await call('fork', { sandbox })).split(':')
      assert.equal(await call('read_file', { sandbox: copy, path: 'state' }), 'kept\n')
      await call('delete_sandbox', { sandbox: copy })
    })
  })
}

test('a cell keeps its variables, and its chart is an image', async (t) => {
  const client = new Client({ name: 'test', version: '1' })
  await client.connect(transports.http())
  const sandbox = 'mcp-code'
  const call = (name, args) => client.callTool({ name, arguments: args }, undefined, { timeout: 600_000 })
  t.after(async () => {
    await call('delete_sandbox', { sandbox })
    await client.close()
  })
  assert.match(textOf(await call('create_sandbox', { name: sandbox, template: 'code-interpreter-v1' })), /running/)
  const run = (code) => call('run_code', { sandbox, code, timeout_seconds: 300 })

  assert.equal(textOf(await run('x = 21; print("set"); x * 2')), 'ok\n--- stdout ---\nset\n\n--- result ---\n42\n')
  assert.match(textOf(await run('x / 0')), /^error\n--- error ---\nZeroDivisionError/)
  const [, chart] = (await run('import matplotlib.pyplot as plt; plt.plot([1, x]); plt.show()')).content
  assert.equal(chart.mimeType, 'image/png')
  assert.equal(Buffer.from(chart.data, 'base64').toString('latin1', 1, 4), 'PNG')
})

test('a wrong key is refused over HTTP', async () => {
  await assert.rejects(new Client({ name: 'test', version: '1' }).connect(overHTTP('wrong')), { code: 401 })
})
