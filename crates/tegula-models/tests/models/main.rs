mod classify;
mod embed;
mod files;
mod generate;
mod images;
mod references;
mod source;
mod tiny;
