import assert from 'node:assert/strict'
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import { BuildError, Sandbox, Template, waitForPort } from 'e2b'
import { output } from '../support.js'

const { IMAGE, REGISTRY_USER, REGISTRY_PASSWORD, FULL } = process.env
const fromRegistry = (options) => Template(options).fromImage(IMAGE, { username: REGISTRY_USER, password: REGISTRY_PASSWORD })
// The image has no bash, which every command of the SDK starts.
const withBash = (template) => template.runCmd(`printf '#!/bin/sh\\nexec sh "$@"\\n' > /bin/bash && chmod +x /bin/bash`, { user: 'root' })

function contextOf(t) {
  const dir = mkdtempSync(join(tmpdir(), 'context'))
  t.after(() => rmSync(dir, { recursive: true }))
  mkdirSync(join(dir, 'src/deep'), { recursive: true })
  for (const name of ['one.txt', 'src/a.js', 'src/skipped.md', 'src/deep/b.js']) writeFileSync(join(dir, name), name)
  symlinkSync('one.txt', join(dir, 'link'))
  return dir
}

async function build(template, name, options) {
  const log = []
  const info = await Template.build(template, name, { ...options, onBuildLogs: (entry) => log.push(entry.message) })
  return { ...info, ran: log.filter((line) => line.startsWith('ran ')).join() }
}

async function start(t, name) {
  const sandbox = await Sandbox.create(name)
  t.after(() => sandbox.kill())
  return sandbox
}

test('steps on an image from a registry, and a rebuild', async (t) => {
  const fileContextPath = contextOf(t)
  const template = (last) =>
    withBash(fromRegistry({ fileContextPath }))
      .copy('one.txt', 'at-home')
      .setWorkdir('/app')
      .copy('src/**/*.js', 'js/')
      .copy(['one.txt', 'link'], '/app/', { user: 'root', mode: 0o600 })
      .setEnvs({ PATH: '/app:$PATH', PRICE: '5$' })
      .runCmd('echo ran first; id -un > who')
      .setUser('worker')
      .runCmd(`echo ran last; echo ${last} > ~/last`)
  if (FULL) await build(template('old'), 'steps')
  assert.equal((await build(template('new'), 'steps', { memoryMB: 384 })).ran, FULL ? 'ran last' : 'ran first,ran last')

  const sandbox = await start(t, 'steps')
  assert.equal((await sandbox.getInfo()).memoryMB, 384)
  assert.equal(
    await output(sandbox, `echo $(id -un; pwd; cat who ~/last; echo $PATH $PRICE; find js -type f | sort; readlink link; stat -c '%U %a' one.txt /home/user/at-home)`),
    'worker /app user new /app:/bin 5$ js/a.js js/deep/b.js one.txt root 600 user 644',
  )
})

if (FULL) {
  test('the default image is base, and the start command is running', async (t) => {
    await build(Template().fromBaseImage().runCmd('sudo touch /code/page').setStartCmd('cd /code && python -m http.server 8000', waitForPort(8000)), 'web')
    assert.match(await output(await start(t, 'web'), 'curl -s localhost:8000'), /href="page"/)
  })

  test('a failure says why', async () => {
    await assert.rejects(build(fromRegistry().runCmd('whoami', { user: 'root123' }), 'broken'), (error) => {
      assert.ok(error instanceof BuildError)
      assert.match(error.message, /failed to run command 'whoami': command failed: unauthenticated: invalid username: 'root123'/)
      return true
    })
    await assert.rejects(build(fromRegistry().runCmd('seq 250; exit 9'), 'broken'), /exited with status 9/)
    await assert.rejects(build(Template().fromTemplate('none'), 'broken'), /"none" was not found/)
    await assert.rejects(build(Template().fromImage(IMAGE), 'broken'), /denied access/)
  })

  test('tags', async (t) => {
    assert.equal(await Template.exists('e2b-tags'), false)
    const { buildId, templateId } = await build(Template().fromTemplate('steps'), 'e2b-tags:v1', { tags: ['extra'] })
    assert.equal(await Template.exists('e2b-tags'), true)
    assert.deepEqual(await Template.assignTags('e2b-tags:v1', ['stable']), { buildId, tags: ['stable'] })
    await Template.removeTags('e2b-tags', ['v1'])
    assert.deepEqual((await Template.getTags(templateId)).map((tag) => [tag.tag, tag.buildId]), [['extra', buildId], ['stable', buildId]])
    assert.equal(await output(await start(t, 'e2b-tags:stable'), 'cat ~/last'), 'new')
    await assert.rejects(Sandbox.create('e2b-tags:v1'), /no tag "v1"/)

    assert.equal(await Sandbox.deleteSnapshot(templateId), true)
    assert.equal(await Template.exists('e2b-tags'), false)
  })

  test('a Dockerfile, in the background', async () => {
    const started = await Template.buildInBackground(Template().fromDockerfile('FROM e2bdev/base\nRUN sleep 1000'), 'background')
    assert.equal((await Template.getBuildStatus(started)).status, 'building')
    assert.equal(await Sandbox.deleteSnapshot('background'), true)
  })

  test('an upload needs its address', async () => {
    const response = await fetch(`${process.env.E2B_API_URL}/templates/uploads?grant=e30.00`, { method: 'PUT', body: '' })
    assert.equal(response.status, 401)
  })
}
