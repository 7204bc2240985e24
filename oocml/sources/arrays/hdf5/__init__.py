"""HDF5 files, and so netCDF-4 and MATLAB 7.3."""
