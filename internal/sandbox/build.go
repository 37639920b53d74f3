package sandbox

import "time"

// DefaultTag is the tag that a template reference means when it names none.
const DefaultTag = "default"

// Template is the catalog's record of a named series of images.
type Template struct {
	ID string `json:"id"`
	// Team is empty for a built-in template, which every team sees.
	Team      string     `json:"team"`
	Name      string     `json:"name"`
	Pools     []WarmPool `json:"pools,omitempty"`
	CreatedAt time.Time  `json:"created_at"`
	// Tags are stored apart, and sorted by name.
	Tags []Tag `json:"-"`
}

// TemplateSize is the bytes of a template's layers: those that no other template has, and the rest.
type TemplateSize struct{ Own, Shared int64 }

// BuiltIn reports whether brig makes the template itself.
func (t Template) BuiltIn() bool { return t.Team == "" }

// Tag returns the template's tag with the name.
func (t Template) Tag(name string) (Tag, bool) {
	for _, tag := range t.Tags {
		if tag.Name == name {
			return tag, true
		}
	}
	return Tag{}, false
}

// Tag names the result of one build of a template.
type Tag struct {
	TemplateID string    `json:"template_id"`
	Name       string    `json:"name"`
	BuildID    string    `json:"build_id"`
	Image      string    `json:"image"`
	Resources  Resources `json:"resources"`
	CreatedAt  time.Time `json:"created_at"`
}

// WarmPool says how many sandboxes of one tag and size a node keeps ready.
// Between Min and Max, the number follows demand.
type WarmPool struct {
	Tag string `json:"tag"`
	// Resources has zero fields where the tag's own size applies.
	Resources Resources `json:"resources"`
	Min       int       `json:"min"`
	Max       int       `json:"max"`
}

// BuildStatus is where a build is in its life.
type BuildStatus string

// The statuses of a build.
const (
	// BuildWaiting builds have not been given their steps yet.
	BuildWaiting   BuildStatus = "waiting"
	BuildRunning   BuildStatus = "building"
	BuildReady     BuildStatus = "ready"
	BuildFailed    BuildStatus = "failed"
	BuildCancelled BuildStatus = "cancelled"
)

// Done reports whether s is final.
func (s BuildStatus) Done() bool { return s != BuildWaiting && s != BuildRunning }

// Build is the catalog's record of one attempt to make a template's image.
type Build struct {
	// ID is a UUID.
	ID           string `json:"id"`
	Team         string `json:"team"`
	TemplateID   string `json:"template_id"`
	TemplateName string `json:"template_name"`
	// Tags are moved to the image when the build succeeds.
	Tags      []string    `json:"tags"`
	Resources Resources   `json:"resources"`
	Status    BuildStatus `json:"status"`
	// Image is set once the build is ready.
	Image   string        `json:"image,omitempty"`
	Failure *BuildFailure `json:"failure,omitempty"`
	// Node runs the build, once it has started.
	Node       string    `json:"node,omitempty"`
	CreatedAt  time.Time `json:"created_at"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
}

// Tag returns the tag called name for a build that is ready.
func (b Build) Tag(name string, at time.Time) Tag {
	return Tag{TemplateID: b.TemplateID, Name: name, BuildID: b.ID, Image: b.Image, Resources: b.Resources, CreatedAt: at}
}

// The steps of a build that have no number.
const (
	StepBase     = "base"
	StepFinalize = "finalize"
)

// BuildFailure is why a build made no image.
type BuildFailure struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// Step is StepBase, StepFinalize or a number that counts from 1.
	Step string `json:"step,omitempty"`
}

// LogLevel is how much a line of a build's log matters.
type LogLevel string

// The levels of a build's log.
const (
	LogInfo  LogLevel = "info"
	LogWarn  LogLevel = "warn"
	LogError LogLevel = "error"
)

// BuildLogEntry is one line of a build's log.
type BuildLogEntry struct {
	At      time.Time `json:"at"`
	Level   LogLevel  `json:"level"`
	Step    string    `json:"step,omitempty"`
	Message string    `json:"message"`
}
