import js from '@eslint/js'
import typescript from 'typescript-eslint'

export default [{ ignores: ['src/openapi.d.ts'] }, js.configs.recommended, ...typescript.configs.recommended]
