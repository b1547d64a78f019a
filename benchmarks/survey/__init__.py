"""Time every public function and command on a small input, a usual one, and one ten times larger."""
