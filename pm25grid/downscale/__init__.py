"""Himawari AOD from 5 km to 1 km, by a conditional GAN that learns from MAIAC."""
