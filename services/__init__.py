"""Optional services around the loop. A night that uses none of them imports none."""
