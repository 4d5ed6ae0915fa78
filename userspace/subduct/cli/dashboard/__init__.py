"""The data and layout of `subduct top`. Read ``sources``, then ``sample``, then ``screen``."""
