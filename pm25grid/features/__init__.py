"""What models see of the stations, by one code path for station rows and grid blocks."""
