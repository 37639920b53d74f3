import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { after, test } from 'node:test'
import { AuthenticationError, FileNotFoundError, InvalidArgumentError, Sandbox } from 'e2b'
import { createSandbox, eventually, output } from '../support.js'
import { inside, rpc } from './http.js'

const sandbox = await Sandbox.create()
after(() => sandbox.kill())
const { files } = sandbox
const send = await inside(sandbox.sandboxId)

test('content survives every form of upload', async () => {
  const content = randomBytes(3 << 20)
  for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
    const info = await files.write('forms/blob', new Blob([content]), options)
    assert.equal(info.path, '/home/user/forms/blob')
    assert.ok(content.equals(await files.read('forms/blob', { format: 'bytes' })), JSON.stringify(options))
  }
  await files.write('forms/empty', '')
  assert.equal(await files.read('forms/empty'), '')
  assert.match(await files.read('/proc/meminfo'), /MemTotal/)
})

test('several files keep their directories and odd names', async () => {
  const paths = ['many/a/"quoted".txt', '/tmp/many/ü ñ+&=.txt', '~/many/100%.txt']
  const written = await files.writeFiles(paths.map((path) => ({ path, data: path })))
  assert.deepEqual(written.map((file) => file.path), ['/home/user/many/a/"quoted".txt', '/tmp/many/ü ñ+&=.txt', '/home/user/many/100%.txt'])
  for (const path of paths) assert.equal(await files.read(path), path)
})

test('an upload that breaks off leaves the old file', async () => {
  await files.write('kept', 'old')
  const response = await send('/files?path=kept', {
    method: 'POST',
    headers: { 'Content-Type': 'multipart/form-data; boundary=b' },
    body: '--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nnew, with no closing boundary',
  })
  assert.equal(response.status, 400)
  assert.equal(await files.read('kept'), 'old')
})

test('entries are described, listed, moved and removed', async () => {
  assert.deepEqual([await files.makeDir('tree/b/c'), await files.makeDir('tree/b/c')], [true, false])
  await files.write('tree/a', 'four')
  await output(sandbox, 'ln -s b tree/link; ln -s nowhere tree/dangling')
  const { type, size, mode, permissions, owner, group } = await files.getInfo('tree/a')
  assert.deepEqual([type, size, mode, permissions, owner, group], ['file', 4, 0o644, '-rw-r--r--', 'user', 'user'])
  const link = await files.getInfo('tree/link')
  assert.deepEqual([link.type, link.symlinkTarget], ['dir', '/home/user/tree/b'])
  assert.deepEqual((await files.list('tree', { depth: 2 })).map((entry) => entry.name), ['a', 'b', 'c', 'dangling', 'link'])

  assert.equal((await files.rename('tree/a', 'moved/here/a')).path, '/home/user/moved/here/a')
  await files.remove('tree')
  await files.remove('tree')
  assert.equal(await files.exists('tree'), false)
})

test('each mistake gets its own error', async () => {
  await assert.rejects(files.read('missing'), FileNotFoundError)
  await assert.rejects(files.list('missing'), FileNotFoundError)
  await assert.rejects(files.read('/etc'), InvalidArgumentError)
  await assert.rejects(files.makeDir('/etc/passwd'), InvalidArgumentError)
  await assert.rejects(files.read('/etc/passwd', { user: 'nobody-here' }), AuthenticationError)
})

test('metadata is stored, and replaced by the next write', async () => {
  assert.deepEqual((await files.write('noted', '', { metadata: { Author: 'me' } })).metadata, { author: 'me' })
  assert.deepEqual((await files.getInfo('noted')).metadata, { author: 'me' })
  await files.write('noted', '')
  assert.equal((await files.getInfo('noted')).metadata, undefined)
})

test('a download has ranges, and is never a page', async () => {
  await files.write('page.html', '0123456789')
  for (const [range, status, text] of [['bytes=2-4', 206, '234'], ['bytes=-2', 206, '89'], ['bytes=8-99', 206, '89'], ['bytes=0-1,4-5', 200, '0123456789']]) {
    const response = await send('/files?path=page.html', { headers: { Range: range } })
    assert.deepEqual([response.status, await response.text()], [status, text], range)
    assert.match(response.headers.get('Content-Disposition'), /^attachment/)
    assert.equal(response.headers.get('Content-Security-Policy'), 'sandbox')
  }
  assert.equal((await send('/files?path=page.html', { headers: { Range: 'bytes=10-' } })).status, 416)
})

test('a signed URL finds its own sandbox, and gives only what was signed', async (t) => {
  const other = await createSandbox(t)
  for (const each of [sandbox, other]) {
    const form = new FormData()
    form.append('file', each.sandboxId)
    assert.equal((await fetch(await each.uploadUrl('signed'), { method: 'POST', body: form })).status, 200)
  }
  for (const each of [sandbox, other]) {
    const response = await fetch(await each.downloadUrl('signed', { useSignatureExpiration: 600 }))
    assert.equal(await response.text(), each.sandboxId)
    assert.equal(response.headers.get('Access-Control-Allow-Origin'), '*')
  }

  const url = await sandbox.downloadUrl('signed', { useSignatureExpiration: 600 })
  for (const forged of [url.replace('path=signed', 'path=kept'), `${url}&username=root`, url.replace(/expiration=\d/, 'expiration=9')]) {
    assert.equal((await fetch(forged)).status, 401, forged)
  }
  assert.equal((await fetch(url, { method: 'POST', body: new FormData() })).status, 401)
  const expired = await fetch(await sandbox.downloadUrl('signed', { useSignatureExpiration: -10 }))
  assert.deepEqual(await expired.json(), { code: 401, message: 'signature is already expired' })
})

test('a streaming watch reports nested changes with their entries', async () => {
  await files.makeDir('watched/inner')
  const events = []
  const watch = await files.watchDir('watched', (event) => void events.push(event), { recursive: true, includeEntry: true })
  await files.write('watched/inner/a', 'a')
  const written = await eventually('a write', () => events.find((event) => event.type === 'write' && event.name === 'inner/a'))
  assert.equal(written.entry.path, '/home/user/watched/inner/a')
  await files.remove('watched/inner/a')
  await eventually('a removal', () => events.some((event) => event.type === 'remove' && event.name === 'inner/a'))
  await watch.stop()
  await assert.rejects(files.watchDir('missing', () => {}), FileNotFoundError)
})

test('a polling watcher gives each change once', async () => {
  await files.makeDir('polled')
  const { watcherId } = await rpc(send, 'filesystem.Filesystem/CreateWatcher', { path: 'polled' })
  const poll = () => rpc(send, 'filesystem.Filesystem/GetWatcherEvents', { watcherId })
  await files.makeDir('polled/new')
  const events = await eventually('an event', async () => (await poll()).events)
  assert.deepEqual(events[0], { name: 'new', type: 'EVENT_TYPE_CREATE' })
  assert.ok(!(await poll()).events?.some((event) => event.type === 'EVENT_TYPE_CREATE'))
  await files.write('polled/file', 'content')
  assert.deepEqual((await poll()).events, ['CREATE', 'CHMOD', 'WRITE'].map((type) => ({ name: 'file', type: `EVENT_TYPE_${type}` })))
  await rpc(send, 'filesystem.Filesystem/RemoveWatcher', { watcherId })
  assert.equal((await poll()).code, 'not_found')
})
