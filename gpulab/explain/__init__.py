"""Why a callable is slow: its wall time split into parts, and the causes that can be fixed."""
