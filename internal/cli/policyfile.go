package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	v1 "github.com/brig-sandbox/brig/api/v1"
)

// maxPolicyDepth is deeper than any setting lies.
const maxPolicyDepth = 8

// How the server's refusals begin that name a place in the settings.
var (
	namesRule  = regexp.MustCompile(`^egress rule (\d+)`)
	namesField = regexp.MustCompile(`^((?:egress|ingress)[\w.\[\]]*):`)
)

// policyFile knows where each value stands in a file of network settings.
type policyFile struct {
	path, text string
	values     []policyValue
}

type policyValue struct {
	// path is like egress.rules[0].hosts[1].
	path string
	// alone is the settings with null in the value's place, and nothing else.
	alone  string
	text   string
	offset int64
}

// readNetwork refuses unknown fields: a misspelt one would leave a policy open.
func readNetwork(cmd *cobra.Command, path string) (v1.Network, policyFile, error) {
	text, err := readInput(cmd, path)
	if err != nil {
		return v1.Network{}, policyFile{}, err
	}
	return parseNetwork(path, text)
}

func parseNetwork(path, text string) (n v1.Network, file policyFile, err error) {
	file = policyFile{path: path, text: text}
	offset, err := decodeStrictly(text, &n)
	file.index(json.NewDecoder(strings.NewReader(text)), "", "", "")
	if err == nil {
		return n, file, nil
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = syntax.Offset
	} else if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		offset, err = mismatch.Offset, fmt.Errorf("%s can't be of the type %s", cmp.Or(mismatch.Field, "the whole"), mismatch.Value)
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		offset, err = int64(len(strings.TrimSpace(text))), errors.New("the file ends too soon")
	} else {
		for _, value := range file.values {
			if _, unknown := decodeStrictly(value.alone, new(v1.Network)); unknown != nil {
				offset = value.offset
				break
			}
		}
	}
	return n, file, fmt.Errorf("%s does not hold network settings as JSON: line %d: %s", path, file.line(offset), strings.TrimPrefix(err.Error(), "json: "))
}

// decodeStrictly returns how far it has read.
func decodeStrictly(text string, n *v1.Network) (int64, error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(n)
	if err == nil && decoder.More() {
		err = errors.New("more follows the first value")
	}
	return decoder.InputOffset(), err
}

// index notes the decoder's next value and those inside it, as far as they can be read. before and after enclose it.
func (f *policyFile) index(decoder *json.Decoder, path, before, after string) bool {
	token, err := decoder.Token()
	if err != nil || len(after) > maxPolicyDepth {
		return false
	}
	text, _ := token.(string)
	f.values = append(f.values, policyValue{strings.TrimPrefix(path, "."), before + "null" + after, text, decoder.InputOffset()})
	opening, nested := token.(json.Delim)
	if !nested {
		return true
	}
	for i := 0; decoder.More(); i++ {
		step, opens, closes := fmt.Sprintf("[%d]", i), "[", "]"
		if opening == '{' {
			key, _ := decoder.Token() // A failure ends the next value too.
			quoted, _ := json.Marshal(key)
			step, opens, closes = strings.ToLower(fmt.Sprintf(".%.64s", key)), fmt.Sprintf("{%s:", quoted), "}"
		}
		if !f.index(decoder, path+step, before+opens, closes+after) {
			return false
		}
	}
	_, err = decoder.Token()
	return err == nil
}

func (f policyFile) line(offset int64) int {
	return 1 + strings.Count(f.text[:min(offset, int64(len(f.text)))], "\n")
}

// explain adds to the server's refusal the line of what it names or quotes.
func (f policyFile) explain(err error) error {
	if v1.CodeOf(err) != v1.CodeInvalid {
		return err
	}
	message, within := err.Error(), ""
	if match := namesRule.FindStringSubmatch(message); match != nil {
		number, _ := strconv.Atoi(match[1]) // Too large a number matches no rule.
		within = fmt.Sprintf("egress.rules[%d]", number-1)
	} else if match := namesField.FindStringSubmatch(message); match != nil {
		within = match[1]
	}
	var found *policyValue
	for i, value := range f.values {
		quoted := value.text != "" && strings.Contains(message, strconv.Quote(value.text))
		if quoted && strings.HasPrefix(value.path, within) {
			found = &f.values[i]
			break
		}
		named := strings.HasSuffix(value.path, ".host") && strings.Contains(message, " "+value.text) || value.path == "egress.proxy" && strings.Contains(message, "proxy")
		if found == nil && (within != "" && value.path == within || within == "" && named) {
			found = &f.values[i]
		}
	}
	if found == nil {
		return err
	}
	return fmt.Errorf("%s line %d: %w", f.path, f.line(found.offset), err)
}
