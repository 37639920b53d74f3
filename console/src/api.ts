// The client of the native API. The key goes in a header, so no other site's request carries it.
import type { components } from './openapi'

export type Api = components['schemas']
export type Query = Record<string, string | number | boolean | undefined>
export interface Page<T> {
  items: T[]
  next_cursor?: string
}

const keyItem = 'brig.key'
const prefix = '/api/v1'

export const credential = {
  get: (): string => sessionStorage.getItem(keyItem) ?? '',
  set: (key: string): void => sessionStorage.setItem(keyItem, key),
}

/** Forgets the key and all that was read with it. */
export function signOut(): void {
  sessionStorage.clear()
  location.reload()
}

export class Failure extends Error {
  constructor(message: string, readonly hint = '', readonly code = '') {
    super(message)
  }
}

interface Reported {
  message: string
  hint?: string
  code: string
}

export const reported = (error: Reported): Failure => new Failure(error.message, error.hint, error.code)
export const asFailure = (error: unknown): Failure => (error instanceof Failure ? error : new Failure(String(error)))

/** A template tag that escapes each value as one segment of a path. */
export function route(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent))
}

export function address(path: string, query: Query = {}): URL {
  const url = new URL(prefix + path, location.href)
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined && value !== '') url.searchParams.set(name, String(value))
  }
  return url
}

interface Options {
  query?: Query
  /** Sent as it is if it is a Blob, and otherwise as JSON. */
  body?: object
  signal?: AbortSignal
  key?: string
}

export async function request(method: string, path: string, { query, body, signal, key }: Options = {}): Promise<Response> {
  const headers = new Headers({ Authorization: `Bearer ${key ?? credential.get()}` })
  if (body) headers.set('Content-Type', body instanceof Blob ? 'application/octet-stream' : 'application/json')
  const response = await fetch(address(path, query), {
    method, headers, signal, credentials: 'omit', cache: 'no-store',
    body: body instanceof Blob ? body : body && JSON.stringify(body),
  }).catch(() => {
    throw new Failure('The server did not answer', 'Check that brig is running.', 'unavailable')
  })
  if (response.ok) return response
  const answer: { error?: Reported } = await response.json().catch(() => ({}))
  if (response.status === 401 && key === undefined) signOut()
  throw answer.error ? reported(answer.error) : new Failure(`The server answered with status ${response.status}`)
}

export async function get<T>(path: string, query?: Query): Promise<T> {
  return (await request('GET', path, { query })).json()
}

export async function send<T>(method: string, path: string, body?: object): Promise<T> {
  return (await request(method, path, { body })).json()
}

export const remove = (path: string, query?: Query): Promise<Response> => request('DELETE', path, { query })

/** Reads the pages of a list until it ends or has more than `enough` items. */
export async function list<T>(path: string, query: Query = {}, enough = Infinity): Promise<T[]> {
  let items: T[] = []
  let cursor: string | undefined
  do {
    const page = await get<Page<T>>(path, { ...query, cursor })
    items = items.concat(page.items)
    cursor = page.next_cursor
  } while (cursor && items.length <= enough)
  return items
}

/** Yields the values of a stream. */
export async function* lines<T>(response: Response): AsyncGenerator<T> {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader()
  let rest = ''
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const whole = (rest + read.value).split('\n')
    rest = whole.pop() ?? ''
    for (const line of whole.filter(Boolean)) {
      const value = JSON.parse(line)
      if (value.error) throw reported(value.error)
      yield value
    }
  }
}

export const sleep = (milliseconds: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, milliseconds))
