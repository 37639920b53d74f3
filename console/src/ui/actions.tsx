// Buttons that change something, and tell how it went.
import type { InputHTMLAttributes, VNode } from 'preact'
import { useEffect, useId, useLayoutEffect, useRef, useState } from 'preact/hooks'
import { type Failure, asFailure } from '../api'
import { changed } from '../live'
import { type Children, Problem } from './parts'

const notices = new EventTarget()
const noticeTime = 5000

/** Shows a success for a moment, or a failure until it is dismissed. */
export function notify(notice: string | Failure): void {
  notices.dispatchEvent(new CustomEvent('notice', { detail: notice }))
}

export function Notices(): VNode {
  const [notice, setNotice] = useState<string | Failure>()
  useEffect(() => notices.addEventListener('notice', (event) => setNotice((event as CustomEvent).detail)), [])
  useEffect(() => {
    const timer = typeof notice === 'string' ? setTimeout(() => setNotice(undefined), noticeTime) : undefined
    return () => clearTimeout(timer)
  }, [notice])
  return (
    <div class="notices" role="status">
      {notice && (
        <div class="card">
          {typeof notice === 'string' ? <p>{notice}</p> : <Problem failure={notice} />}
          <button onClick={() => setNotice(undefined)}>Dismiss</button>
        </div>
      )}
    </div>
  )
}

/** Returns whether work is under way, and a function that does one piece of it at a time. */
export function useWork(onFailure: (failure: Failure) => void = notify): [boolean, (work: () => Promise<unknown>) => void] {
  const [busy, setBusy] = useState(false)
  return [busy, (work) => {
    if (busy) return
    setBusy(true)
    work().catch((error) => onFailure(asFailure(error))).finally(() => {
      setBusy(false)
      changed()
    })
  }]
}

export function Action({ label, run }: { label: string; run: () => Promise<unknown> }): VNode {
  const [busy, work] = useWork()
  return <button aria-busy={busy} onClick={() => work(run)}>{label}</button>
}

/** What was entered in a form, by each field's name. */
export interface Entered {
  text(name: string): string
  /** Undefined for an empty field. */
  number(name: string): number | undefined
  all(name: string): string[]
}

interface AskProps {
  label: string
  title: string
  /** The label of the button that goes ahead, if not `label`. */
  verb?: string
  tone?: 'primary' | 'danger'
  run: (entered: Entered) => Promise<unknown>
  children: Children
}

/** A button that asks first, in a dialog. */
export function Ask(props: AskProps): VNode {
  const [open, setOpen] = useState(false)
  return (
    <>
      <button class={props.tone} aria-haspopup="dialog" onClick={() => setOpen(true)}>{props.label}</button>
      {open && <Dialog {...props} onClose={() => setOpen(false)} />}
    </>
  )
}

function Dialog({ label, title, verb = label, tone, run, children, onClose }: AskProps & { onClose: () => void }): VNode {
  const dialog = useRef<HTMLDialogElement>(null)
  const heading = useId()
  const [failure, setFailure] = useState<Failure>()
  const [busy, work] = useWork((failed) => (dialog.current?.open ? setFailure(failed) : notify(failed)))
  useLayoutEffect(() => dialog.current?.showModal(), [])
  function submit(event: SubmitEvent): void {
    event.preventDefault()
    const data = new FormData(event.target as HTMLFormElement)
    const text = (name: string): string => String(data.get(name) ?? '')
    work(async () => {
      await run({ text, number: (name) => (text(name) ? Number(text(name)) : undefined), all: (name) => data.getAll(name).map(String) })
      dialog.current?.close()
    })
  }
  return (
    <dialog ref={dialog} aria-labelledby={heading} onClose={onClose}>
      <form onSubmit={submit}>
        <h2 id={heading}>{title}</h2>
        {children}
        <Problem failure={failure} />
        <div class="actions">
          <button type="button" onClick={() => dialog.current?.close()}>Cancel</button>
          <button class={`solid ${tone ?? ''}`} aria-busy={busy}>{verb}</button>
        </div>
      </form>
    </dialog>
  )
}

export function Field({ label, ...input }: { label: string } & InputHTMLAttributes<HTMLInputElement>): VNode {
  return <label>{label}<input autocomplete="off" spellcheck={false} {...input} /></label>
}
