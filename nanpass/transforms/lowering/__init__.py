"""The parts of `nanpass-lower`."""
