"""From finished cubes to tables, means and other formats."""
