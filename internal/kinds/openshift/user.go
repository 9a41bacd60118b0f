package openshift

import (
	"strings"

	userv1 "github.com/openshift/api/user/v1"

	"github.com/wherry-io/wherry/internal/kind"
)

// Self is the name under which everyone finds their own User.
const Self = "~"

// User is whoever asks. No others are known.
var User = kind.Declare(kind.Rules[*userv1.User]{
	GroupVersion: userv1.GroupVersion, Plural: "users", ClusterWide: true, List: &userv1.UserList{},
	Columns: []kind.Column[*userv1.User]{
		kind.Name[*userv1.User](),
		kind.Text("UID", "What the authenticator knows the user by.", func(u *userv1.User) string { return string(u.UID) }),
		kind.Text("Groups", "The groups that the user is in.", func(u *userv1.User) string { return strings.Join(u.Groups, ", ") }),
	},
})
