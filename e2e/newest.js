// Given to node's --import, makes 'e2b' mean E2B's newest client.
import module from 'node:module'

/** @type {any} The types are those of the oldest Node.js that the tests run on, which lacks this. */
const hooks = module
hooks.registerHooks({
  /** @type {(specifier: string, context: object, next: Function) => object} */
  resolve: (specifier, context, next) => next(specifier === 'e2b' ? 'e2b-newest' : specifier, context),
})
