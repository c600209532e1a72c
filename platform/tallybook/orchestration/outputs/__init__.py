"""Each table of an output as an asset, and the sensor that makes it follow its history or mart."""
