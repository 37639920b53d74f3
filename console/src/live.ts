// Keeps what is shown up to date.
import { useEffect, useMemo, useState } from 'preact/hooks'
import { type Api, type Failure, asFailure, lines, request, sleep } from './api'

const changes = new EventTarget()
const reloadGap = 300
const reconnectGap = 2000

/** Has views load again: those that may show the sandbox, or all. */
export function changed(sandbox?: string): void {
  changes.dispatchEvent(new CustomEvent('change', { detail: sandbox }))
}

export interface Loaded<T> {
  value?: T
  failure?: Failure
}

interface Freshness {
  /** Also load at this interval, in milliseconds. */
  every?: number
  /** Whose events are a reason to load: a sandbox's id, or `any`. */
  events?: string
  /** For a load that is costly or wakes a sandbox: load again only when this value changes. */
  version?: number
}

/** Loads a value, and again after each change, one request at a time. It starts afresh when inputs change. */
export function useLoad<T>(load: () => Promise<T>, inputs: unknown[], { every, events, version }: Freshness = {}): Loaded<T> {
  const subject = useMemo(() => ({}), inputs)
  const [state, setState] = useState<Loaded<T> & { subject?: object }>({})
  useEffect(() => {
    let stopped = false
    let loading = false
    let stale = false
    async function reload(): Promise<void> {
      stale = true
      if (loading) return
      loading = true
      while (stale && !stopped) {
        stale = false
        const loaded = await load().then((value) => ({ value, failure: undefined }), (error) => ({ failure: asFailure(error) }))
        if (!stopped) setState((old) => ({ ...(old.subject === subject && old), ...loaded, subject }))
        await sleep(reloadGap)
      }
      loading = false
    }
    function onChange(event: Event): void {
      const sandbox = (event as CustomEvent<string | null>).detail
      if (!sandbox || events === 'any' || events === sandbox) void reload()
    }
    void reload()
    if (version === undefined) changes.addEventListener('change', onChange)
    const timer = every && setInterval(() => document.hidden || reload(), every)
    return () => {
      stopped = true
      changes.removeEventListener('change', onChange)
      clearInterval(timer)
    }
  }, [subject, version])
  return state.subject === subject ? state : {}
}

/**
 * Follows the team's events, and says whether the stream is open. A hidden tab lets go
 * of it, since a browser opens only six connections to a server for all its tabs.
 */
export function useEventStream(): boolean {
  const [open, setOpen] = useState(false)
  const [hidden, setHidden] = useState(document.hidden)
  useEffect(() => {
    const update = (): void => setHidden(document.hidden)
    document.addEventListener('visibilitychange', update)
    return () => document.removeEventListener('visibilitychange', update)
  }, [])
  useEffect(() => {
    if (hidden) return
    const stop = new AbortController()
    async function follow(): Promise<void> {
      const response = await request('GET', '/events', { signal: stop.signal })
      setOpen(true)
      changed()
      for await (const event of lines<Api['Event']>(response)) changed(event.sandbox_id)
    }
    void (async () => {
      while (!stop.signal.aborted) {
        await follow().catch(() => {})
        if (!stop.signal.aborted) setOpen(false)
        await sleep(reconnectGap)
      }
    })()
    return () => stop.abort()
  }, [hidden])
  return open
}
