"""The one way to make ops: an `OpBuilder` says where, and a builder for each dialect says how."""
