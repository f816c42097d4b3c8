"""`ns-splat render`: pictures, videos and orthophotos of a splat. It needs no nerfstudio."""
